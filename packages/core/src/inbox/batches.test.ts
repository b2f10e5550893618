import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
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
  return inserting instanceof Promise ? inserting.then(next) : next();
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
    expect(calls.length).toBeLessThanOrEqual(11);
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

test("a batch that fails though its halves do not is still reported", async () => {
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
  const handle = vi.fn();
  await inbox.drain(inBatches(handle));
  expect(handle.mock.calls[0][0].map(({ attempt }) => attempt)).toEqual([1, 1, 1, 1]);
});

test("an event that hangs its batch past every drain's budget does not hold up the others for good", async () => {
  const { inbox } = setUp(memoryStore(), { maxAttempts: 3 });
  await fill(inbox, 6);
  const handled = [];
  const handler = inBatches((deliveries) =>
    idsOf(deliveries).includes("e2") ? gate().opened : handled.push(...idsOf(deliveries)),
  );
  for (const _ of range(6)) await inbox.drain(handler, { budgetMs: 100 });
  expect(handled.sort()).toEqual(["e0", "e1", "e3", "e4", "e5"]);
  expect(await inbox.inspect("e2")).toMatchObject({ status: "dead" });
});

test.each([
  ["a size of 0", () => inBatches(() => {}, { size: 0 }), "`size`"],
  ["a size past the limit", () => inBatches(() => {}, { size: 1001 }), "`size`"],
  ["an unknown option", () => inBatches(() => {}, { waitMs: 5 }), "`waitMs`"],
  ["no function", () => inBatches({ size: 5 }), "handler function"],
])("%s is refused", (_name, make, message) => expect(make).toThrow(message));
