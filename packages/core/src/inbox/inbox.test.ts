import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { acme } from "../../test/support/acme.mjs";
import {
  deliver,
  errorLog,
  gate,
  startWorker,
  until,
  webhooks,
  withoutRenewals,
} from "../../test/support/provider";
import { DATABASES, onStores, TRANSACTIONAL } from "../../test/support/stores";
import { createInbox, memoryStore, permanent } from "..";

const EMPTY = { pending: 0, oldestPendingMs: 0, running: 0, dead: 0 };
const fail = () => Promise.reject(new Error("boom"));
const range = (length) => Array.from({ length }, (_, n) => n);
const emptied = (inbox) => until(async () => expect(await inbox.status()).toEqual(EMPTY));

function setUp(store, options = {}) {
  const log = errorLog();
  return { log, inbox: createInbox({ webhooks: webhooks(), store, onError: log.onError, ...options }) };
}

async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

onStores(TRANSACTIONAL, (create) => {
  test("copies are acknowledged, handled once, and leave only their id", async () => {
    const { open, table, dump } = await create();
    const [a, b] = [setUp(open()).inbox, setUp(open()).inbox];
    const copies = range(20).map((n) => deliver(n % 2 ? a : b, { id: "e", n }));
    expect(await Promise.all(copies)).toEqual(Array(20).fill(200));
    expect(await a.status()).toMatchObject({ pending: 1 });
    const handler = ({ id }, { transaction }) => transaction((tx) => table.insert(tx, id));
    expect(await a.drain(handler)).toEqual({ handled: 1, failed: 0, more: false });
    expect(await deliver(b, { id: "e" })).toBe(200);
    expect(await b.drain(handler)).toMatchObject({ handled: 0 });
    expect(await table.count("e")).toBe(1);
    if (dump) expect(await dump()).toEqual([{ key: "acme//e/", body: null, error: null }]);
  });

  test("workers share a backlog within their concurrency, and see what another process stores", async () => {
    const { open } = await create();
    const seen = [];
    const peaks = [0, 1].map(() => {
      const load = { now: 0, peak: 0 };
      const handler = async ({ id }) => {
        load.peak = Math.max(load.peak, ++load.now);
        await sleep(2);
        seen.push(id);
        load.now--;
      };
      startWorker(setUp(open()).inbox, handler, { concurrency: 3 });
      return load;
    });
    const { inbox } = setUp(open());
    await Promise.all(range(200).map((n) => deliver(inbox, { id: `e${n}` })));
    await emptied(inbox);
    expect([seen.length, new Set(seen).size]).toEqual([200, 200]);
    expect(Math.max(...peaks.map(({ peak }) => peak))).toBe(3);
  });

  test("failures end as dead letters, which can be listed, replayed and discarded", async () => {
    const { inbox, log } = setUp((await create()).open(), { maxAttempts: 3, backoffMs: () => 0 });
    for (const id of ["flaky", "hopeless"]) await deliver(inbox, { id });
    const attempts = [];
    const result = await inbox.drain(({ id }, { attempt }) => {
      attempts.push(`${id} ${attempt}`);
      throw id === "flaky" ? new TypeError("boom") : permanent(new Error("never"));
    });
    expect(result).toEqual({ handled: 0, failed: 4, more: false });
    expect(attempts.sort()).toEqual(["flaky 1", "flaky 2", "flaky 3", "hopeless 1"]);
    expect(log.entries.filter(({ kind }) => kind === "dead_letter").map(({ eventId }) => eventId)).toEqual([
      "hopeless",
      "flaky",
    ]);
    const dead = await collect(inbox.list());
    expect(dead).toMatchObject([
      { id: "flaky", status: "dead", attempts: 3, error: "TypeError: boom", event: { type: "ping" } },
      { id: "hopeless", attempts: 1 },
    ]);
    expect(Math.abs(dead[0].receivedAt - Date.now())).toBeLessThan(3_600_000);
    expect([
      await inbox.replay(dead[0]),
      await inbox.discard("hopeless"),
      await inbox.replay("hopeless"),
    ]).toEqual([true, true, false]);
    await deliver(inbox, { id: "hopeless" });
    expect(await inbox.drain(() => {})).toMatchObject({ handled: 1 });
    expect(await inbox.status()).toEqual(EMPTY);
  });

  test("NUL and half a surrogate pair are stored and handled, and neighbours are unaffected", async () => {
    const { inbox } = setUp((await create()).open(), { maxAttempts: 1, key: (event) => event.id });
    const odd = "a\u0000b\ud800";
    const events = [{ id: "before" }, { id: odd, text: odd }, { id: "after", text: odd }];
    expect(await Promise.all(events.map((event) => deliver(inbox, event)))).toEqual([200, 200, 200]);
    const result = await inbox.drain(({ id }) => id === odd && Promise.reject(new Error(odd)));
    expect(result).toMatchObject({ handled: 2, failed: 1 });
    expect(await inbox.inspect(odd)).toMatchObject({ id: odd, event: { text: odd }, error: `Error: ${odd}` });
  });

  test("a handler that never returns times out, and a later attempt runs", async () => {
    const { inbox, log } = setUp((await create()).open(), { handlerTimeoutMs: 30, backoffMs: () => 0 });
    await deliver(inbox, { id: "e" });
    expect(await inbox.drain((_, { attempt }) => attempt === 1 && new Promise(() => {}))).toMatchObject({
      handled: 1,
      failed: 1,
    });
    expect(log.codes()).toEqual(["handler_timeout"]);
  });

  test("a worker that stalls past its lease commits nothing once another has finished", async () => {
    const { open, table } = await create();
    const stalled = setUp(withoutRenewals(open()), { leaseMs: 30 });
    const [started, wake] = [gate(), gate()];
    const write = ({ id }, { transaction }) => transaction((tx) => table.insert(tx, id));
    await deliver(stalled.inbox, { id: "e" });
    const first = stalled.inbox.drain(
      (event, context) => {
        started.open();
        return wake.opened.then(() => write(event, context));
      },
      { concurrency: 1 },
    );
    await started.opened;
    const { inbox } = setUp(open());
    startWorker(inbox, write);
    await emptied(inbox);
    wake.open();
    expect(await first).toMatchObject({ handled: 0, failed: 1 });
    expect([await table.count("e"), await inbox.status()]).toEqual([1, EMPTY]);
  });

  test("one key runs one event at a time across workers, and a stuck key starves no other", async () => {
    const { open } = await create();
    const inboxes = range(2).map(() => setUp(open(), { key: (event) => event.key }).inbox);
    await Promise.all(range(300).map((n) => deliver(inboxes[0], { id: `stuck${n}`, key: "stuck" })));
    await Promise.all(range(40).map((n) => deliver(inboxes[0], { id: `free${n}`, key: `k${n % 4}` })));
    const release = gate();
    const running = new Set();
    const overlaps = [];
    const done = [];
    for (const inbox of inboxes) {
      startWorker(
        inbox,
        async ({ id, key }) => {
          if (running.has(key)) overlaps.push(id);
          running.add(key);
          await (key === "stuck" ? release.opened : sleep(1));
          running.delete(key);
          done.push(id);
        },
        { concurrency: 3 },
      );
    }
    await until(() => expect(done).toHaveLength(40)).finally(release.open);
    await emptied(inboxes[0]);
    expect([done.length, overlaps]).toEqual([340, []]);
  });

  test("stopping lets running handlers finish, and gives back what was taken ahead", async () => {
    const { inbox } = setUp((await create()).open());
    await Promise.all(range(400).map((n) => deliver(inbox, { id: `e${n}` })));
    const release = gate();
    let started = 0;
    const stop = startWorker(inbox, () => ++started > 100 && release.opened, { concurrency: 2 });
    await until(() => expect(started).toBe(102));
    const stopped = stop();
    release.open();
    await stopped;
    expect(await inbox.status()).toMatchObject({ pending: 298, running: 0 });
    const attempts = new Set();
    await inbox.drain((_, { attempt }) => attempts.add(attempt));
    expect([...attempts]).toEqual([1]);
  });

  test("an unrecognized event is kept for replay unless a transaction committed", async () => {
    const store = (await create()).open();
    const { inbox, log } = setUp(store);
    for (const id of ["kept", "written"]) await deliver(inbox, { id, type: "novel" });
    await inbox.drain(({ id }, { transaction }) => id === "written" && transaction(() => {}));
    expect(log.codes()).toEqual(["event_unrecognized", "event_unrecognized"]);
    const upgraded = setUp(store, { webhooks: webhooks({ recognize: (payload) => payload }) }).inbox;
    const kept = await collect(upgraded.list("unrecognized"));
    expect(kept).toMatchObject([{ id: "kept", status: "unrecognized" }]);
    await upgraded.replay(kept[0]);
    const handler = vi.fn();
    await upgraded.drain(handler);
    expect(handler.mock.calls.map(([event]) => event.type)).toEqual(["novel"]);
    expect(await upgraded.inspect("kept")).toEqual({ id: "kept", status: "done" });
  });

  test("a purge erases a subject's bodies and errors, but not its pending deletion request", async () => {
    const { inbox } = setUp((await create()).open(), { maxAttempts: 1 });
    const settled = [
      { id: "dead", subject: "u_1" },
      { id: "kept", type: "novel", deep: { subject: "u_1" } },
      { id: "erase", type: "erase", subject: "u_1" },
      { id: "mentions", subject: null },
    ];
    for (const event of settled) await deliver(inbox, event);
    await inbox.drain(({ id }) => id !== "kept" && Promise.reject(new Error("about u_1")));
    await Promise.all(range(250).map((n) => deliver(inbox, { id: `pending${n}`, subject: "u_1" })));
    await deliver(inbox, { id: "other", subject: "u_12" });
    expect(await inbox.purge({ subject: "u_1", scope: "another tenant" })).toBe(0);
    expect(await inbox.purge({ subject: "u_1" })).toBe(252);
    expect((await collect(inbox.list())).map(({ id, error }) => [id, error])).toEqual([
      ["erase", undefined],
      ["mentions", undefined],
    ]);
    await deliver(inbox, settled[0]);
    const handler = vi.fn();
    await inbox.drain(handler);
    expect(handler.mock.calls.map(([event]) => event.id)).toEqual(["other"]);
  });
});

onStores(DATABASES, (create) => {
  test("a mebibyte body is stored and read back whole", async () => {
    const { inbox } = setUp((await create()).open());
    const text = "보".repeat(340_000);
    await Promise.all(range(6).map((n) => deliver(inbox, { id: `e${n}`, text })));
    expect(await inbox.drain((event) => expect(event.text === text).toBe(true))).toMatchObject({
      handled: 6,
    });
  });
});

test("by default it backs off, and keeps trying for as long as the provider would", async () => {
  let time = 0;
  const { inbox } = setUp(memoryStore({ now: () => time }));
  await deliver(inbox, { id: "e" });
  const times = [];
  while ((await inbox.status()).dead === 0) {
    await inbox.drain(() => times.push(time) && fail());
    time += times.length < 4 ? 100 : 600_000;
  }
  expect(times[1]).toBeGreaterThanOrEqual(1000);
  expect(times[2] - times[1]).toBeGreaterThanOrEqual(2000);
  expect(times.at(-1)).toBeGreaterThanOrEqual(acme.retryPolicy.windowMs);
});

test("events that fail together are retried apart", async () => {
  const store = memoryStore();
  const { inbox } = setUp(store);
  await Promise.all(range(10).map((n) => deliver(inbox, { id: `e${n}` })));
  const settle = vi.spyOn(store, "settle");
  await inbox.drain(fail);
  expect(new Set(settle.mock.calls.flat(2).map(({ afterMs }) => afterMs)).size).toBeGreaterThan(3);
});

test("drain ends with its budget, aborts what outlasts it, and says that more is left", async () => {
  const { inbox, log } = setUp(memoryStore());
  for (const id of ["a", "b"]) await deliver(inbox, { id });
  const result = await inbox.drain(() => new Promise(() => {}), { budgetMs: 200, concurrency: 1 });
  expect(result).toEqual({ handled: 0, failed: 1, more: true });
  expect(log.entries[0].error.message).toContain("budget");
});

test("an idle worker starts an event from its own process without polling", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  try {
    const { inbox } = setUp(memoryStore());
    const handled = gate();
    const stop = startWorker(inbox, handled.open);
    await sleep(20);
    await deliver(inbox, { id: "e" });
    expect(await handled.opened).toMatchObject({ id: "e" });
    await stop();
  } finally {
    vi.useRealTimers();
  }
});

test("events taken ahead go to another worker when the handlers turn slow", async () => {
  const store = memoryStore();
  const { inbox } = setUp(store);
  await Promise.all(range(300).map((n) => deliver(inbox, { id: `e${n}` })));
  const release = gate();
  let started = 0;
  startWorker(inbox, () => ++started > 100 && release.opened, { concurrency: 1 });
  await until(() => expect(started).toBe(101));
  startWorker(setUp(store).inbox, () => {});
  await until(async () => expect(await inbox.status()).toMatchObject({ pending: 0, running: 1 })).finally(
    release.open,
  );
});

test("with the store stalled, a bounded number wait and the rest get 503 at once", async () => {
  const store = memoryStore();
  const release = gate();
  const stalled = { ...store, enqueue: (events) => release.opened.then(() => store.enqueue(events)) };
  const { inbox, log } = setUp(stalled, { maxInFlight: 10 });
  const answers = range(100).map((n) => deliver(inbox, { id: `e${n}` }));
  await until(() => expect(log.codes()).toEqual(Array(90).fill("overloaded")));
  expect(await Promise.race([answers[0], sleep(20, "unanswered")])).toBe("unanswered");
  release.open();
  expect((await Promise.all(answers)).filter((status) => status === 200)).toHaveLength(10);
  expect(await deliver(inbox, { id: "later" })).toBe(200);
});

test("two tenants' floods leave places for a third, and get them back afterwards", async () => {
  const store = memoryStore();
  const release = gate();
  const stalled = { ...store, enqueue: (events) => release.opened.then(() => store.enqueue(events)) };
  const { inbox, log } = setUp(stalled, { maxInFlight: 20, scope: ({ url }) => url.pathname });
  const send = (tenant, n) => deliver(inbox, { id: `e${n}` }, { url: `http://localhost/${tenant}` });
  const floods = range(100).map((n) => send(n % 2 ? "loud" : "louder", n));
  await until(() => expect(log.codes().length).toBeGreaterThanOrEqual(80));
  const quiet = send("quiet", 0);
  await sleep(20);
  release.open();
  expect([await quiet, (await Promise.all(floods)).filter((status) => status === 200).length]).toEqual([
    200, 18,
  ]);
  expect(await Promise.all(range(16).map((n) => send("loud", 100 + n)))).toEqual(Array(16).fill(200));
});

test("a key function that throws loses no event", async () => {
  const { inbox, log } = setUp(memoryStore(), { key: (event) => event.missing.field });
  expect(await deliver(inbox, { id: "e" })).toBe(200);
  expect(log.entries).toMatchObject([{ error: { name: "TypeError" }, eventId: "e" }]);
  expect(await inbox.drain(() => {})).toMatchObject({ handled: 1 });
});

test("the scope reaches the handler, and names a dead letter", async () => {
  const { inbox } = setUp(memoryStore(), {
    maxAttempts: 1,
    scope: ({ url }) => decodeURIComponent(url.pathname.slice(1)),
  });
  await deliver(inbox, { id: "e" }, { url: "http://localhost/tenant%2Fé" });
  const handler = vi.fn(fail);
  await inbox.drain(handler);
  expect(handler.mock.calls[0][1].scope).toBe("tenant/é");
  expect([await inbox.replay("e"), await inbox.replay({ id: "e", scope: "tenant/é" })]).toEqual([
    false,
    true,
  ]);
});

test("close stops the workers, and drain rejects when the store is down", async () => {
  const store = memoryStore();
  const { inbox } = setUp(store);
  const working = inbox.work(() => {});
  await inbox.close();
  await working;
  expect(await deliver(inbox, { id: "e" })).toBe(503);
  await expect(setUp({ ...store, take: fail }).inbox.drain(() => {})).rejects.toMatchObject({
    code: "store_unavailable",
  });
});
