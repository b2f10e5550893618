import { inspect } from "node:util";
import { bottariClient, bottariWebhooks } from "@hooks/bottari";
import { bottariEvent, signBottari } from "@hooks/bottari/testing";
import { createInbox, createMirror, createReceiver, memoryStore } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { serveOnLoopback } from "@hooks/core/testing";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import { finchnodeEvent, signFinchnode } from "@hooks/finchnode/testing";
import { afterEach, beforeEach, describe, expect, inject, onTestFinished, test, vi } from "vitest";
import { openPool, uniqueName } from "../../core/test/support/stores";

// The marker is in every payload, secret and key. All that the SDK shows to the outside goes into `shown`.
const MARKER = "zzmarkerzz";
const secret = `whsec_${MARKER}`;
let shown = [];
const show = (value) => shown.push(inspect(value, { depth: 20, showHidden: true, getters: true }));
const codes = () => [...new Set(shown.join().match(/(?<=code: ')\w+/g))].sort();
const throwMarker = () => {
  throw new Error(MARKER, { cause: MARKER });
};

async function force(action) {
  await expect(
    (async () => action())().catch((error) => Promise.reject(show(error) && error)),
  ).rejects.toMatchObject({ name: "HooksError" });
}

beforeEach(() => {
  shown = [];
  vi.spyOn(console, "error").mockImplementation((...line) => show(line));
});

afterEach(() => {
  vi.restoreAllMocks();
  expect(shown.filter((text) => text.includes(MARKER))).toEqual([]);
});

const post = (init) => new Request("http://localhost/", { method: "POST", ...init });

describe.each([
  ["Bottari", bottariWebhooks, signBottari, () => ({ ...bottariEvent("page.created"), note: MARKER })],
  [
    "FinchNode",
    finchnodeWebhooks,
    signFinchnode,
    () => finchnodeEvent("sync.failed", { data: { subject: MARKER } }),
  ],
])("%s", (_name, makeWebhooks, sign, event) => {
  test("refusals", async () => {
    for (const bad of [`"${secret}"`, [secret, ""], { secret }])
      await force(() => makeWebhooks({ secret: bad }));
    const good = await sign(event(), { secret });
    const signatureHeader = Object.keys(good.headers).find((name) => /signature/i.test(name));
    const cases = [
      [secret, { ...good, headers: {} }],
      [secret, { ...good, headers: { [signatureHeader]: MARKER } }],
      [secret, { ...good, headers: { ...good.headers, "content-encoding": MARKER } }],
      [`${secret}2`, good],
      [throwMarker, good],
      [() => `'${secret}'`, good],
      [secret, await sign(`{${MARKER}`, { secret })],
      [secret, await sign(`{"note":"${MARKER}"}`, { secret })],
      [secret, await sign(`{"verification_token":"${MARKER}"}`, { secret })],
    ];
    for (const [source, delivery] of cases) {
      const webhooks = makeWebhooks({ secret: source });
      await force(() => webhooks.verify(delivery));
      const receiver = createReceiver({ webhooks, store: memoryStore(), handler() {} });
      show([webhooks, receiver, await (await receiver.fetch(post(delivery))).text()]);
    }
    await force(() => makeWebhooks({ secret }).verify({ ...good, body: JSON.parse(good.body) }));
    expect(codes()).toEqual(
      expect.arrayContaining([
        "body_compressed",
        "body_not_raw",
        "event_id_missing",
        "invalid_secret",
        "secret_unavailable",
        "signature_malformed",
        "signature_mismatch",
        "signature_missing",
      ]),
    );
  });

  test("failing handlers, scopes and keys, unrecognized events and dead letters", async () => {
    const webhooks = makeWebhooks({ secret });
    const inbox = createInbox({ webhooks, store: memoryStore(), maxAttempts: 1, key: throwMarker });
    const endpoints = [
      inbox,
      createReceiver({ webhooks, store: memoryStore(), handler: throwMarker }),
      createReceiver({ webhooks, store: memoryStore(), handler: () => Promise.reject(MARKER) }),
      createReceiver({ webhooks, store: memoryStore(), handler: () => JSON.parse(MARKER) }),
      createReceiver({ webhooks, store: memoryStore(), handler() {}, scope: throwMarker }),
      createReceiver({ webhooks, store: memoryStore(), handler() {}, maxBodyBytes: 10 }),
      createReceiver({ webhooks, store: memoryStore(), handler: throwMarker, onError: throwMarker }),
    ];
    for (const endpoint of endpoints) {
      for (const sent of [event(), { ...event(), type: MARKER }, { ...event(), id: MARKER.repeat(300) }]) {
        show([endpoint, await (await endpoint.fetch(post(await sign(sent, { secret })))).text()]);
      }
    }
    show([await inbox.drain(throwMarker), await inbox.status()]);
    for (const kind of ["handler", "unrecognized", "dead_letter", "refused"])
      expect(shown.join()).toContain(`" ${kind}: `);
  });
});

test.skipIf(!inject("postgresUrl"))("a database error that quotes the failing row", async () => {
  const [pool, schema] = [openPool(), uniqueName()];
  const inbox = createInbox({
    webhooks: finchnodeWebhooks({ secret }),
    store: postgresStore(pool, { schema }),
    onError: (error) => show(error),
  });
  await inbox.status();
  await pool.query(`ALTER TABLE ${schema}.claims ADD CHECK (false)`);
  await inbox.fetch(post(await signFinchnode(finchnodeEvent("sync.failed", { id: MARKER }), { secret })));
  expect(codes()).toEqual(["store_unavailable"]);
});

describe.each([
  ["Bottari", (token, options) => bottariClient({ token, ...options }), { dataSourceId: "db" }],
  ["FinchNode", (apiKey, options) => finchnodeClient({ apiKey, ...options }), {}],
])("%s's client", (_name, makeClient, feed) => {
  const key = `ck_test_${MARKER}`;
  const first = (client) => client.catchUp(feed)[Symbol.asyncIterator]().next();

  test("bad keys and bad answers", async () => {
    let answer = throwMarker;
    const server = await serveOnLoopback(() => answer());
    onTestFinished(server.close);
    const options = { baseUrl: server.url, maxRetries: 0 };
    for (const bad of [`${key}\n${key}`, `${key}é`, `"${key}"`, throwMarker])
      await force(() => first(makeClient(bad, options)));
    await force(() => makeClient(key, { baseUrl: `http://user:${MARKER}@localhost` }));
    await force(() => first(makeClient(key, { ...options, fetch: throwMarker })));
    const echo = { code: key, message: key };
    const answers = [
      throwMarker,
      () => new Response(MARKER),
      () => Response.json({ [MARKER]: MARKER, results: MARKER, data: MARKER }),
      ...[302, 400, 401, 429, 500].map(
        (status) => () =>
          Response.json({ ...echo, error: echo }, { status, headers: { location: `/${MARKER}` } }),
      ),
    ];
    for (answer of answers) {
      const client = makeClient(key, options);
      await force(() => first(client));
      const store = memoryStore();
      const mirror = createMirror({
        source: makeClient(key, options).source(feed),
        store,
        name: "a",
        apply() {},
      });
      show(await mirror.sync().catch((error) => error));
      expect((await mirror.status()).lastError).toBeDefined();
      show([client, client.catchUp(feed), mirror, await mirror.status(), await store.listState("", "", 100)]);
    }
    expect(codes()).toEqual([
      "api_error",
      "api_unreachable",
      "api_unreadable",
      "invalid_option",
      "invalid_token",
      "rate_limited",
    ]);
  });
});
