import { setImmediate as nextTurn } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { acme, signed } from "../../test/support/acme.mjs";
import {
  deliver,
  delivery,
  errorLog,
  gate,
  until,
  webhooks,
  withoutRenewals,
} from "../../test/support/provider";
import { ALL, DATABASES, onStores, openSqlite } from "../../test/support/stores";
import { createReceiver, HooksError, memoryStore } from "..";
import { sqliteStore } from "../stores/sqlite";

const HOUR = 3_600_000;

function setUp({ handler = () => {}, ...options } = {}) {
  const log = errorLog();
  const spy = vi.fn(handler);
  const receiver = createReceiver({
    webhooks: webhooks(),
    store: memoryStore(),
    onError: log.onError,
    handler: spy,
    ...options,
  });
  return { receiver, handler: spy, log };
}

onStores(ALL, (create) => {
  test("a duplicate during a first attempt that then throws gets no 2xx, and the next attempt runs", async () => {
    const release = gate();
    const { receiver, handler, log } = setUp({ store: await (await create()).open() });
    const failure = new Error("boom");
    handler.mockImplementationOnce(() => release.opened.then(() => Promise.reject(failure)));
    const first = deliver(receiver, { id: "e" });
    await until(() => expect(handler).toHaveBeenCalled());
    expect(await deliver(receiver, { id: "e" })).toBe(503);
    release.open();
    expect(await first).toBe(500);
    expect([await deliver(receiver, { id: "e" }), await deliver(receiver, { id: "e" })]).toEqual([200, 200]);
    expect(handler).toHaveBeenCalledTimes(2);
    expect(log.entries.at(-1)).toEqual({
      error: failure,
      kind: "handler",
      name: "acme",
      eventId: "e",
      scope: undefined,
    });
  });

  test("a handler learns when its delivery came", async () => {
    const { receiver, handler } = setUp({ store: await (await create()).open() });
    const before = Date.now();
    await deliver(receiver, { id: "e" });
    const [[, { receivedAt }]] = handler.mock.calls;
    expect(receivedAt.getTime()).toSatisfy((time) => before <= time && time <= Date.now());
  });

  test("twenty copies in one batch run once", async () => {
    const { receiver, handler } = setUp({ store: await (await create()).open() });
    const statuses = await Promise.all(
      Array.from({ length: 20 }, (_, n) => deliver(receiver, { id: "e", n })),
    );
    expect(statuses).toContain(200);
    expect(handler).toHaveBeenCalledOnce();
  });

  test("a handler that never returns times out, and a later attempt runs", async () => {
    const { receiver, handler } = setUp({ store: await (await create()).open(), handlerTimeoutMs: 50 });
    handler.mockImplementationOnce(() => new Promise(() => {}));
    expect(await deliver(receiver, { id: "e" })).toBe(503);
    expect(handler.mock.calls[0][1].signal.reason).toMatchObject({ code: "handler_timeout" });
    expect(await deliver(receiver, { id: "e" })).toBe(200);
    expect(handler).toHaveBeenCalledTimes(2);
  });

  test.for(["returns", "throws"])("a stalled handler that wakes and %s changes nothing", async (ending) => {
    const { open } = await create();
    const [wake, finish] = [gate(), gate()];
    const stalled = setUp({
      store: withoutRenewals(await open()),
      leaseMs: 30,
      handler: () => wake.opened.then(() => ending === "throws" && Promise.reject(new Error("late"))),
    });
    const second = setUp({ store: await open(), handler: () => finish.opened });
    const first = deliver(stalled.receiver, { id: "e" });
    await until(() => expect(stalled.handler).toHaveBeenCalled());
    await until(() => {
      void deliver(second.receiver, { id: "e" });
      expect(second.handler).toHaveBeenCalled();
    });
    wake.open();
    expect(await first).toBeGreaterThanOrEqual(500);
    expect(await deliver(second.receiver, { id: "e" })).toBe(503);
    finish.open();
    await second.receiver.close();
    expect(await deliver(stalled.receiver, { id: "e" })).toBe(200);
    expect([stalled.handler.mock.calls.length, second.handler.mock.calls.length]).toEqual([1, 1]);
  });

  test("a retention outlasts the provider's retries and a replay a week later", async () => {
    const store = await (await create()).open();
    const settle = vi.spyOn(store, "settle");
    await deliver(setUp({ store }).receiver, { id: "e" });
    expect(settle.mock.calls[0][0]).toMatchObject([{ to: "done", afterMs: 30 * 24 * HOUR }]);
  });

  test("ids that differ only in NUL or half a surrogate pair are distinct events", async () => {
    const { receiver, handler } = setUp({ store: await (await create()).open() });
    const ids = ["a", "a\u0000", "a\ud800", "a\udc00", "a\ufffd", "a%0000", "a/", "{a}'\"\\"];
    for (const _round of [1, 2]) {
      expect(await Promise.all(ids.map((id) => deliver(receiver, { id })))).toEqual(ids.map(() => 200));
    }
    expect(handler.mock.calls.map(([event]) => event.id).sort()).toEqual(ids.toSorted());
  });
});

onStores(DATABASES, (create) => {
  test("writes in a transaction happen once, however the handler ends", async () => {
    const { open, table } = await create();
    const fail = () => {
      throw new Error("boom");
    };
    const insertThenFail = (tx, id) => {
      const inserting = table.insert(tx, id);
      return inserting instanceof Promise ? inserting.then(fail) : fail();
    };
    const endings = {
      awaited: [200, 1, (id, transaction) => transaction((tx) => table.insert(tx, id))],
      "not awaited": [200, 1, (id, transaction) => void transaction((tx) => table.insert(tx, id))],
      "throws afterwards": [
        200,
        1,
        (id, transaction) => transaction((tx) => table.insert(tx, id)).then(fail),
      ],
      "throws inside": [500, 0, (id, transaction) => transaction((tx) => insertThenFail(tx, id))],
      swallowed: [500, 0, (id, transaction) => transaction((tx) => insertThenFail(tx, id)).catch(() => {})],
      twice: [
        200,
        1,
        (id, transaction) => Promise.all([1, 2].map(() => transaction((tx) => table.insert(tx, id)))),
      ],
    };
    const { receiver, log } = setUp({
      store: open(),
      handler: ({ id }, { transaction }) => endings[id][2](id, transaction),
    });
    for (const [id, [status, rows]] of Object.entries(endings)) {
      const statuses = [await deliver(receiver, { id }), await deliver(receiver, { id })];
      expect([id, statuses, await table.count(id)]).toEqual([id, [status, status], rows]);
    }
    expect(log.codes()).toContain("transaction_misused");
  });

  test("a transaction after the time-out is refused", async () => {
    const { open, table } = await create();
    const { receiver, handler } = setUp({
      store: open(),
      handlerTimeoutMs: 20,
      handler: () => new Promise(() => {}),
    });
    await deliver(receiver, { id: "e" });
    const late = handler.mock.calls[0][1].transaction((tx) => table.insert(tx, "e"));
    await expect(late).rejects.toMatchObject({ code: "handler_timeout" });
    expect(await table.count("e")).toBe(0);
  });
});

describe.each([
  ["memory", (now) => memoryStore({ now })],
  ["SQLite", (now) => sqliteStore(openSqlite(), { now })],
])("as time passes on %s", (_name, open) => {
  test("the eighth attempt and a replay a week later are duplicates, until the id expires", async () => {
    let time = 0;
    const { receiver, handler } = setUp({ store: open(() => time) });
    for (time of [0, 41.3 * HOUR, 8 * 24 * HOUR, 29.9 * 24 * HOUR])
      expect(await deliver(receiver, { id: "e" })).toBe(200);
    expect(handler).toHaveBeenCalledOnce();
    time = 30.1 * 24 * HOUR;
    await deliver(receiver, { id: "e" });
    expect(handler).toHaveBeenCalledTimes(2);
  });

  test("by default a dead holder's lease lapses before a retry 30 seconds on", async () => {
    let time = 0;
    const store = open(() => time);
    const release = gate();
    const dead = setUp({ store: withoutRenewals(store), handler: () => release.opened });
    const first = deliver(dead.receiver, { id: "e" });
    await until(() => expect(dead.handler).toHaveBeenCalled());
    time = 30_000;
    expect(await deliver(setUp({ store }).receiver, { id: "e" })).toBe(200);
    release.open();
    await first;
  });
});

test("a running handler's lease is renewed", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const [started, release] = [gate(), gate()];
  const store = memoryStore({ now: () => Date.now() });
  const { receiver } = setUp({ store, leaseMs: 300, handler: () => started.open() ?? release.opened });
  const first = deliver(receiver, { id: "e" });
  await started.opened;
  for (let step = 0; step < 20; step++) await vi.advanceTimersByTimeAsync(50).then(nextTurn);
  expect(await deliver(receiver, { id: "e" })).toBe(503);
  release.open();
  expect(await first).toBe(200);
});

test("near the deadline the answer is 503, while the handler keeps its claim and completes", async () => {
  const release = gate();
  const kept = [];
  const { receiver, handler, log } = setUp({
    webhooks: webhooks({ retryPolicy: { ...acme.retryPolicy, timeoutMs: 250 } }),
    waitUntil: (work) => kept.push(work),
    handler: () => release.opened,
  });
  expect(await deliver(receiver, { id: "e" })).toBe(503);
  expect(log.entries).toMatchObject([
    { eventId: "e", error: { message: expect.stringContaining("200 ms") } },
  ]);
  release.open();
  await kept[0];
  expect(await deliver(receiver, { id: "e" })).toBe(200);
  expect(handler).toHaveBeenCalledOnce();
});

test("a completion that fails for a moment is retried, and the handler is not", async () => {
  const store = memoryStore();
  vi.spyOn(store, "settle").mockRejectedValueOnce(new Error("blip"));
  const { receiver, handler } = setUp({ store });
  expect([await deliver(receiver, { id: "e" }), await deliver(receiver, { id: "e" })]).toEqual([200, 200]);
  expect(handler).toHaveBeenCalledOnce();
});

test("closing answers 503 and waits for the handler in flight", async () => {
  const release = gate();
  const { receiver, handler } = setUp({ handler: () => release.opened });
  const first = deliver(receiver, { id: "a" });
  await until(() => expect(handler).toHaveBeenCalled());
  const closed = vi.fn();
  const closing = receiver.close().then(closed);
  expect(await deliver(receiver, { id: "b" })).toBe(503);
  expect(closed).not.toHaveBeenCalled();
  release.open();
  await closing;
  expect(await first).toBe(200);
});

const post = (init) => new Request("http://localhost/", { ...signed({ id: "e" }), ...init });
const endless = () =>
  new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(65_536)) });

test.each([
  ["a wrong secret", 401, "signature_mismatch", () => delivery({ id: "e" }, { secret: "other" })],
  ["no signature", 401, "signature_missing", () => post({ headers: {} })],
  ["no id", 400, "event_id_missing", () => delivery({})],
  ["a body that is not JSON", 400, "event_id_missing", () => delivery("id=e")],
  ["an id past the limit", 400, "key_too_long", () => delivery({ id: "e".repeat(2000) })],
  ["GET", 405, "method_not_allowed", () => new Request("http://localhost/")],
  ["an endless body", 413, "body_too_large", () => post({ body: endless(), duplex: "half" })],
  ["a compressed body", 415, "body_compressed", () => post({ headers: { "content-encoding": "gzip" } })],
  [
    "a body that breaks off",
    400,
    "body_unreadable",
    () => post({ body: new ReadableStream({ pull: (c) => c.error(new Error("reset")) }), duplex: "half" }),
  ],
  [
    "a body that was already read",
    500,
    "body_not_raw",
    async () => ((request) => request.json().then(() => request))(post({})),
  ],
])("%s gets %i %s, is reported, and marks nothing as seen", async (_name, status, code, request) => {
  const { receiver, handler, log } = setUp();
  const response = await receiver.fetch(await request());
  expect([response.status, await response.json()]).toEqual([status, { error: code }]);
  expect(log.entries).toMatchObject([{ kind: "refused", error: { name: "HooksError", code } }]);
  expect(await deliver(receiver, { id: "e" })).toBe(200);
  expect(handler).toHaveBeenCalledOnce();
});

test("the body limit is exact and adjustable", async () => {
  const { receiver } = setUp({ maxBodyBytes: 64 });
  const body = '{"id":"e","type":"ping"}';
  expect([await deliver(receiver, body.padEnd(65)), await deliver(receiver, body.padEnd(64))]).toEqual([
    413, 200,
  ]);
});

test.each([200, 301, 404, 410])("an error that carries %i never becomes the answer", async (status) => {
  const fail = () => Promise.reject(new HooksError("api_error", "from elsewhere", { status }));
  expect(await deliver(setUp({ handler: fail }).receiver, { id: "e" })).toBe(500);
  expect(await deliver(setUp({ webhooks: { ...webhooks(), verify: fail } }).receiver, { id: "e" })).toBe(500);
});

test("an unrecognized event is handled, acknowledged and reported", async () => {
  const { receiver, handler, log } = setUp();
  expect(await deliver(receiver, { id: "e", type: "novel", extra: 1 })).toBe(200);
  expect(handler.mock.calls[0][0]).toEqual({
    type: "unrecognized",
    id: "e",
    payload: { id: "e", type: "novel", extra: 1 },
  });
  expect(log.entries).toMatchObject([{ kind: "unrecognized", eventId: "e" }]);
});

test("tenants have their own secrets and claims", async () => {
  const { receiver, handler } = setUp({
    webhooks: webhooks({ secret: async (scope) => ({ a: "secret-a", b: "secret-b" })[scope] }),
    scope: ({ url, headers }) => url.searchParams.get("tenant") ?? headers.get("x-tenant"),
  });
  const to = (tenant, secret) =>
    deliver(receiver, { id: "e" }, { url: `http://localhost/?tenant=${tenant}`, secret });
  expect([await to("b", "secret-a"), await to("c", "secret-a"), await to("", "secret-a")]).toEqual([
    401, 503, 400,
  ]);
  expect([await to("a", "secret-a"), await to("b", "secret-b"), await to("a", "secret-a")]).toEqual([
    200, 200, 200,
  ]);
  expect(handler.mock.calls.map(([, { scope }]) => scope)).toEqual(["a", "b"]);
});

test("endpoints with different names each handle an event", async () => {
  const store = memoryStore();
  const both = ["search", "billing"].map((name) => setUp({ store, name }));
  for (const { receiver, handler } of both) {
    await deliver(receiver, { id: "e" });
    expect(handler).toHaveBeenCalledOnce();
  }
});

test.each([
  [{ retentionMs: 24 * HOUR }, "handled twice"],
  [{ retentionMs: Number.NaN }, "retentionMs"],
  [{ leaseMs: "5000" }, "leaseMs"],
  [{ deadlineMs: 60_000 }, "deadlineMs"],
  [{ store: {} }, "sqliteStore(db)"],
  [{ webhooks }, "webhooks"],
  [{ name: " " }, "name"],
])("the options %o are refused at construction", (options, hint) => {
  expect(() => setUp(options)).toThrow(
    expect.objectContaining({ code: "invalid_option", message: expect.stringContaining(hint) }),
  );
});

test("a transaction after the handler has ended is reported, even if nobody awaits it", async () => {
  const { receiver, handler, log } = setUp();
  await deliver(receiver, { id: "e" });
  void handler.mock.calls[0][1].transaction(() => {});
  expect(log.codes()).toEqual(["transaction_misused"]);
});
