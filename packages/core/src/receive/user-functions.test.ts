// Vitest fails the run on any unhandled rejection, so that needs no assertion here.
import { afterEach, describe, expect, test, vi } from "vitest";
import { acme } from "../../test/support/acme.mjs";
import { deliver, webhooks } from "../../test/support/provider";
import { createReceiver, memoryStore } from "..";

afterEach(() => vi.restoreAllMocks());

const refuse = () => {
  throw new Error("unreadable");
};

const THROWN = {
  "an error": () => new Error("failed"),
  undefined: () => undefined,
  "a symbol": () => Symbol("odd"),
  "an error whose message is no text": () => ({ stack: "odd", message: Object.create(null) }),
  "an object whose getters throw": () => new Proxy({}, { get: refuse, has: refuse }),
  "a revoked proxy": () => {
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    return proxy;
  },
};

const timed = { ...acme.signature, parse: (hex) => ({ digests: [hex], signedAtMs: Date.now() }) };

/** Where each function goes, the answer when it fails, and what the log must then say. */
const FUNCTIONS = {
  secret: [(secret) => ({ webhooks: webhooks({ secret }) }), 503, "secret function threw"],
  scope: [(scope) => ({ scope }), 503, "`scope` function"],
  onHandshake: [
    (accept) => ({ webhooks: webhooks({ secret: "other", handshake: { token: () => "token", accept } }) }),
    500,
    "`onHandshake` threw",
  ],
  signature: [(signature) => ({ webhooks: webhooks({ signature }) }), 401, "signature check threw"],
  parse: [(parse) => ({ webhooks: webhooks({ signature: { ...timed, parse } }) }), 500, "`parse` function"],
  key: [(key) => ({ webhooks: webhooks({ signature: { ...timed, key } }) }), 500, "`key` function"],
  now: [(now) => ({ webhooks: webhooks({ signature: timed, now }) }), 500, "`now` function"],
  waitUntil: [(waitUntil) => ({ waitUntil }), 200, "`waitUntil` failed"],
  onError: [(onError) => ({ onError, webhooks: webhooks({ secret: "other" }) }), 401, "signature_mismatch"],
};

async function answerWith(options) {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  const receiver = createReceiver({ webhooks: webhooks(), store: memoryStore(), handler() {}, ...options });
  const status = await deliver(receiver, { id: "e1" });
  await receiver.close();
  await new Promise((resolve) => setImmediate(resolve));
  return { status, logged: log.mock.calls.splice(0).join("\n") };
}

describe.for(Object.entries(FUNCTIONS))("%s", ([name, [optionsWith, status, named]]) => {
  test.for(Object.entries(THROWN))("throws or rejects with %s: the cause is named", async ([, make]) => {
    const throws = () => {
      throw make();
    };
    for (const fails of [throws, async () => throws()]) {
      expect(await answerWith(optionsWith(fails))).toEqual({
        status,
        logged: expect.stringContaining(named),
      });
    }
  });

  test("never returns: the answer still comes, and the endpoint closes", async () => {
    const answer = await answerWith({ ...optionsWith(() => new Promise(() => {})), deadlineMs: 300 });
    const isAwaited = ["secret", "scope", "onHandshake", "signature"].includes(name);
    expect(answer.status).toBe(isAwaited ? 503 : status);
  });
});

test("a clock that gives no time is named, and not taken for a replay", async () => {
  const { status, logged } = await answerWith({ webhooks: webhooks({ signature: timed, now() {} }) });
  expect({ status, logged }).toEqual({ status: 500, logged: expect.stringContaining("`now` function") });
});
