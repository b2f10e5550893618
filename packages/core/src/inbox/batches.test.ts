import { setTimeout as sleep, setImmediate as turn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { deliver, errorLog, gate, startWorker, until, webhooks } from "../../test/support/provider";
import { onStores, TRANSACTIONAL, VARIANTS } from "../../test/support/stores";
import { createInbox, inBatches, memoryStore } from "..";

const range = (length) => Array.from({ length }, (_, n) => n);
const idsOf = (deliveries) => deliveries.map(({ event }) => event.id);
const fill = (inbox, count, more = (_n) => ({})) =>
  Promise.all(range(count).map((n) => deliver(inbox, { id: `e${n}`, ...more(n) })));

function setUp(store, options = {}) {
  const log = errorLog();
  return { log, inbox: createInbox({ webhooks: webhooks(), store, onError: log.onError, ...options }) };
}

/** Inserts each id, at once on a synchronous store and in turn on another, and then calls `last`. */
function insertAll(table, tx, [id, ...rest], last) {
  if (id === undefined) return last();
  const inserting = table.insert(tx, id);
  const next = () => insertAll(table, tx, rest, last);
  return inserting?.then ? inserting.then(next) : next();
}

onStores([...TRANSACTIONAL, ...VARIANTS], (create, kind) => {
  test("a failing batch is narrowed down: only the culprit spends an attempt, and the rest write once", async () => {
    const { open, table } = await create();
    const { inbox, log } = setUp(open(), { maxAttempts: 1 });
    await fill(inbox, 20);
    const calls = [];
    const result = await inbox.drain(
      inBatches((deliveries, { transaction }) => {
        const ids = idsOf(deliveries);
        calls.push(deliveries.map(({ attempt }) => attempt));
        const check = () => expect(ids).not.toContain("e7");
        // The memory store cannot roll back.
        if (kind === "memory") check();
        return transaction((tx) => insertAll(table, tx, ids, check));
      }),
    );
    expect(result).toEqual({ handled: 19, failed: 1, more: false });
    expect([calls[0].length, new Set(calls.flat())]).toEqual([20, new Set([1])]);
    expect(calls.length).toBeLessThanOrEqual(12);
    expect(log.entries).toMatchObject([
      { kind: "handler", eventId: "e7" },
      { kind: "dead_letter", eventId: "e7" },
    ]);
    const counts = await Promise.all(range(20).map((n) => table.count(`e${n}`)));
    expect(counts).toEqual(range(20).map((n) => (n === 7 ? 0 : 1)));
  });
});

onStores(TRANSACTIONAL, (create) => {
  test("a batch is what is due, up to its size, with each event's tenant and time", async () => {
    const { inbox } = setUp((await create()).open(), { scope: () => "tenant é" });
    await fill(inbox, 25);
    const handle = vi.fn();
    expect(await inbox.drain(inBatches(handle, { size: 10 }))).toEqual({
      handled: 25,
      failed: 0,
      more: false,
    });
    expect(handle.mock.calls.map(([deliveries]) => deliveries.length)).toEqual([10, 10, 5]);
    expect(handle.mock.calls[0][0][0]).toEqual({
      event: { id: expect.any(String), type: "ping" },
      scope: "tenant é",
      attempt: 1,
      receivedAt: expect.any(Date),
    });
  });

  test("across workers, a key's events come in order and never in two batches at once", async () => {
    const { open } = await create();
    const inboxes = range(2).map(() => setUp(open(), { key: (event) => event.key }).inbox);
    const seen = { k0: [], k1: [], k2: [] };
    const [running, overlaps] = [new Set(), []];
    let longest = 0;
    const handler = inBatches(
      async (deliveries, { transaction }) => {
        const keys = new Set(deliveries.map(({ event }) => event.key));
        for (const key of keys) running.has(key) ? overlaps.push(key) : running.add(key);
        longest = Math.max(longest, deliveries.length);
        await sleep(2);
        for (const { event } of deliveries) seen[event.key].push(event.n);
        for (const key of keys) running.delete(key);
        await transaction(() => {});
      },
      { size: 16 },
    );
    for (const n of range(300)) {
      if (n === 90) for (const inbox of inboxes) startWorker(inbox, handler);
      await deliver(inboxes[0], { id: `e${n}`, key: `k${n % 3}`, n });
    }
    await until(() => expect(Object.values(seen).flat()).toHaveLength(300));
    expect(Object.values(seen)).toEqual(range(3).map((key) => range(100).map((n) => 3 * n + key)));
    expect([overlaps, longest > 3]).toEqual([[], true]);
  });

  test("an event that is purged while its batch runs costs the others nothing", async () => {
    const { inbox } = setUp((await create()).open(), { maxAttempts: 1 });
    await fill(inbox, 8, (n) => ({ subject: `u_${n}` }));
    const committed = [];
    await inbox.drain(
      inBatches(async (deliveries, { transaction }) => {
        await inbox.purge({ subject: "u_3" });
        await transaction(() => {});
        committed.push(...idsOf(deliveries));
      }),
    );
    expect(committed.sort()).toEqual(["e0", "e1", "e2", "e4", "e5", "e6", "e7"]);
    expect(await inbox.status()).toMatchObject({ pending: 0, running: 0, dead: 0 });
  });

  test.for(["e0", "e37"])("drains that each end with their first failure still get past %s", async (bad) => {
    const { open } = await create();
    const options = { maxAttempts: 2, backoffMs: () => 0, key: (event) => event.key };
    const { inbox } = setUp(open(), options);
    for (const n of range(40)) await deliver(inbox, { id: `e${n}`, key: n % 2 ? "odd" : undefined });
    const handled = [];
    for (const _ of range(8)) {
      const stop = new AbortController();
      const handler = inBatches((deliveries) => {
        if (!idsOf(deliveries).includes(bad)) return handled.push(...deliveries);
        stop.abort();
        throw new Error("slow to fail");
      });
      await setUp(open(), options).inbox.drain(handler, { signal: stop.signal, concurrency: 1 });
    }
    expect(handled.map(({ attempt }) => attempt)).toEqual(Array(39).fill(1));
    const odd = handled.filter(({ event }) => event.key).map(({ event }) => Number(event.id.slice(1)));
    expect(odd).toEqual(odd.toSorted((a, b) => a - b));
    expect(await inbox.inspect(bad)).toMatchObject({ status: "dead", attempts: 2 });
  });

  test("a quiet tenant's event starts with the next free handlers, behind another's backlog", async () => {
    const { inbox } = setUp((await create()).open(), { scope: ({ url }) => url.pathname });
    await Promise.all(
      range(300).map((n) => deliver(inbox, { id: `e${n}` }, { url: "http://localhost/loud" })),
    );
    const [started, releases] = [[], []];
    let isHeld = true;
    startWorker(
      inbox,
      (_, { scope }) => started.push(scope) && isHeld && new Promise((end) => releases.push(end)),
      {
        concurrency: 2,
      },
    );
    await until(() => expect(started).toHaveLength(2));
    await deliver(inbox, { id: "e" }, { url: "http://localhost/quiet" });
    await sleep(50);
    for (const release of releases.splice(0)) release();
    await until(() => expect(started).toHaveLength(4));
    const next = started.slice(2);
    isHeld = false;
    for (const release of releases) release();
    expect(next.sort()).toEqual(["/loud", "/quiet"]);
  });
});

test("a batch that fails though its parts do not is still reported", async () => {
  const { inbox, log } = setUp(memoryStore());
  await fill(inbox, 8);
  const result = await inbox.drain(
    inBatches((deliveries) => deliveries.length > 4 && Promise.reject(new Error("too many"))),
  );
  expect([result.handled, result.failed, log.codes()]).toEqual([8, 0, ["too many"]]);
});

test("stopping while a batch is narrowed down gives the untried events back, attempts and all", async () => {
  const { inbox } = setUp(memoryStore());
  await fill(inbox, 8);
  const stopped = gate();
  const stop = startWorker(
    inbox,
    inBatches((deliveries) =>
      deliveries.length === 8 ? Promise.reject(new Error("boom")) : stopped.open(stop()),
    ),
  );
  await stopped.opened;
  const attempts = [];
  await inbox.drain(inBatches((deliveries) => attempts.push(...deliveries.map(({ attempt }) => attempt))));
  expect(attempts).toEqual(Array(7).fill(1));
});

/** Runs `task` on a clock that moves only when nothing else can. */
async function onVirtualTime(task) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  let isOver = false;
  const running = task().finally(() => (isOver = true));
  running.catch(() => {});
  while (!isOver) {
    for (const _ of range(50)) await turn();
    vi.advanceTimersByTime(100);
  }
  return running;
}

test("an event that hangs its batch past every drain's budget does not hold up the others for good", async () => {
  const { inbox } = setUp(memoryStore(), { maxAttempts: 3, backoffMs: () => 0 });
  await fill(inbox, 6);
  const handled = [];
  const handler = inBatches((deliveries) =>
    idsOf(deliveries).includes("e2") ? gate().opened : handled.push(...idsOf(deliveries)),
  );
  await onVirtualTime(async () => {
    for (const _ of range(6)) await inbox.drain(handler, { budgetMs: 1000 });
  });
  expect(handled.sort()).toEqual(["e0", "e1", "e3", "e4", "e5"]);
  expect(await inbox.inspect("e2")).toMatchObject({ status: "dead" });
});

test("the retry of an event that hangs holds up no others, in a drain that is shorter than the time-out", async () => {
  const { inbox } = setUp(memoryStore(), { backoffMs: () => 0 });
  await fill(inbox, 1);
  const handler = inBatches((deliveries) => idsOf(deliveries).includes("e0") && gate().opened);
  const drain = () => onVirtualTime(() => inbox.drain(handler, { budgetMs: 2000 }));
  await drain();
  await sleep(5);
  for (const n of range(20)) await deliver(inbox, { id: `later${n}` });
  expect(await drain()).toMatchObject({ handled: 20, failed: 1 });
});

test("a healthy batch that outlasts a drain's budget spends no attempt, and is handled in parts", async () => {
  const { inbox } = setUp(memoryStore(), { maxAttempts: 1 });
  await fill(inbox, 200);
  const attempts = [];
  const handler = inBatches(async (deliveries, { signal }) => {
    await new Promise((resolve) => setTimeout(resolve, deliveries.length * 200));
    if (!signal.aborted) attempts.push(...deliveries.map(({ attempt }) => attempt));
  });
  await onVirtualTime(async () => {
    for (const _ of range(4)) await inbox.drain(handler);
  });
  expect(attempts).toEqual(Array(200).fill(1));
});

test.for([
  ["e0", 199],
  ["e100", 175],
])("while %s hangs, %i of 200 go on before a second time-out, and each is reported", async ([bad, least]) => {
  const options = { handlerTimeoutMs: 10_000, maxAttempts: 1, key: (event) => event.id };
  const { inbox, log } = setUp(memoryStore(), options);
  for (const n of range(200)) await deliver(inbox, { id: `e${n}` });
  const [hangs, reportedBefore] = [[], []];
  const handler = inBatches((deliveries, { signal }) => {
    if (!idsOf(deliveries).includes(bad))
      return reportedBefore.push(...deliveries.map(() => log.entries.length));
    hangs.push(signal);
    return gate().opened;
  });
  await onVirtualTime(() => inbox.drain(handler, { budgetMs: 1_000_000 }));
  expect(reportedBefore.filter((count) => count === 1).length).toBeGreaterThanOrEqual(least);
  expect(log.codes()).toEqual([...hangs.map(() => "handler_timeout"), "dead_letter"]);
  expect(reportedBefore).toHaveLength(199);
});

test("an event that has failed does not fail a fresh batch when it is retried", async () => {
  let time = 0;
  const { inbox } = setUp(memoryStore({ now: () => time }));
  await deliver(inbox, { id: "bad" });
  const sizes = [];
  const handler = inBatches((deliveries) => {
    if (!idsOf(deliveries).includes("bad")) return;
    sizes.push(deliveries.length);
    throw new Error("boom");
  });
  await inbox.drain(handler);
  time = 1;
  await fill(inbox, 20);
  time = 2000;
  expect([await inbox.drain(handler), sizes]).toMatchObject([{ handled: 20 }, [1, 1]]);
});

test("an event that follows a hanging one of its key waits for it", async () => {
  const options = { handlerTimeoutMs: 10_000, maxAttempts: 1, key: (event) => event.key };
  const { inbox } = setUp(memoryStore(), options);
  for (const n of range(6)) await deliver(inbox, { id: `e${n}`, key: `k${n % 2}` });
  const seen = [];
  const handler = inBatches((deliveries, { signal }) => {
    if (!idsOf(deliveries).includes("e0")) return seen.push(...idsOf(deliveries));
    signal.addEventListener("abort", () => seen.push("time-out"));
    return gate().opened;
  });
  await onVirtualTime(() => inbox.drain(handler, { budgetMs: 1_000_000 }));
  expect(seen).toEqual(["time-out", "e1", "e3", "e5", "time-out", "e2", "e4"]);
});

test("a `transaction` for each event in turn is reported with the events that it cost, and costs no more", async () => {
  const { inbox, log } = setUp(memoryStore());
  await fill(inbox, 9);
  const written = [];
  const handler = inBatches(
    async (deliveries, { transaction }) => {
      for (const { event } of deliveries) await transaction(() => written.push(event.id));
    },
    { size: 3 },
  );
  await inbox.drain(handler, { concurrency: 1 });
  const { code, message, details } = log.entries[0].error;
  expect([code, message]).toEqual(["transaction_misused", expect.stringMatching(/all 3 .*"e0", "e1", "e2"/)]);
  expect(details.events).toEqual([{ id: "e0" }, { id: "e1" }, { id: "e2" }]);
  expect(written).toEqual(["e0", "e3", "e4", "e5", "e6", "e7", "e8"]);
});

test("a `transaction` for each event at once loses nothing", async () => {
  const { inbox, log } = setUp(memoryStore());
  await fill(inbox, 20);
  const written = [];
  await inbox.drain(
    inBatches((deliveries, { transaction }) =>
      Promise.all(deliveries.map(({ event }) => transaction(() => written.push(event.id)))),
    ),
  );
  expect(written).toEqual(range(20).map((n) => `e${n}`));
  expect(new Set(log.codes())).toEqual(new Set(["transaction_misused"]));
});

test.each([
  ["a size of 0", () => inBatches(() => {}, { size: 0 }), "`size`"],
  ["a size past the limit", () => inBatches(() => {}, { size: 1001 }), "`size`"],
  ["an unknown option", () => inBatches(() => {}, { waitMs: 5 }), "`waitMs`"],
  ["no function", () => inBatches({ size: 5 }), "handler function"],
])("%s is refused", (_name, make, message) => expect(make).toThrow(message));
