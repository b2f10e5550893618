// A worker among user code that blocks or throws, and stores that stall.
import { expect, onTestFinished, test, vi } from "vitest";
import { deliver, errorLog, gate, startWorker, until, webhooks } from "../../test/support/provider";
import { openSqlite } from "../../test/support/stores";
import { createInbox, createReceiver, memoryStore, once, permanent } from "..";
import { sqliteStore } from "../stores/sqlite";

const range = (length) => Array.from({ length }, (_, n) => n);
const fill = (endpoint, count) => Promise.all(range(count).map((n) => deliver(endpoint, { id: `e${n}` })));

function setUp(store, options = {}) {
  const log = errorLog();
  return { log, inbox: createInbox({ webhooks: webhooks(), store, onError: log.onError, ...options }) };
}

/** `block` holds the thread for 15 ms. `most` is how often that happened within one turn of the event loop. */
function blocker() {
  const state = { most: 0, inThisTurn: 0, block };
  function block() {
    if (state.inThisTurn++ === 0) setImmediate(() => Object.assign(state, { inThisTurn: 0 }));
    state.most = Math.max(state.most, state.inThisTurn);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 15);
  }
  return state;
}

test("the event loop turns between handlers that block, also after quick ones", async () => {
  const { inbox } = setUp(memoryStore());
  await fill(inbox, 1030);
  const state = blocker();
  let runs = 0;
  await inbox.drain(() => ++runs > 1000 && state.block());
  expect([runs, state.most <= 2]).toEqual([1030, true]);
});

test.for(["handlers", "transactions"])("and between a receiver's %s on SQLite", async (what) => {
  const state = blocker();
  const handler = (_, { transaction }) => (what === "handlers" ? state.block() : transaction(state.block));
  await fill(createReceiver({ webhooks: webhooks(), store: sqliteStore(openSqlite()), handler }), 30);
  expect(state.most).toBeLessThanOrEqual(2);
});

const { proxy: revoked, revoke } = Proxy.revocable({}, {});
revoke();

test.for([
  ["throws", () => JSON.parse("{")],
  ["rejects", () => Promise.reject(new Error("no"))],
  ["gives no number", () => "soon"],
])("a `backoffMs` that %s is reported, and the default applies", async ([, faulty]) => {
  let time = 0;
  const { inbox, log } = setUp(memoryStore({ now: () => time }), { backoffMs: faulty, maxAttempts: 2 });
  await deliver(inbox, { id: "e" });
  const handler = (_, { attempt }) => attempt === 1 && Promise.reject(new Error("boom"));
  expect(await inbox.drain(handler)).toEqual({ handled: 0, failed: 1, more: false });
  time = 2000;
  expect([await inbox.drain(handler), log.entries.length]).toMatchObject([{ handled: 1 }, 2]);
  await inbox.close();
});

test("a `key` that rejects, and a handler that throws what cannot be read, break nothing", async () => {
  const { inbox, log } = setUp(memoryStore(), { key: () => Promise.reject(new Error("no")), maxAttempts: 1 });
  await deliver(inbox, { id: "e" });
  expect(await inbox.drain(() => Promise.reject(revoked))).toMatchObject({ failed: 1 });
  expect(log.entries.map(({ kind }) => kind)).toEqual(["handler", "handler", "dead_letter"]);
});

test("a frozen error can be permanent", async () => {
  const { inbox, log } = setUp(memoryStore());
  await deliver(inbox, { id: "e" });
  await inbox.drain(() => Promise.reject(permanent(Object.freeze(new Error("never")))));
  expect(log.codes()).toEqual(["never", "dead_letter"]);
});

test("a take or a batch on a dead connection is overtaken", async () => {
  const store = memoryStore();
  const stalled = gate();
  for (const name of ["take", "enqueue"]) vi.spyOn(store, name).mockImplementationOnce(() => stalled.opened);
  const { inbox, log } = setUp(store);
  const handled = gate();
  startWorker(inbox, handled.open);
  void deliver(inbox, { id: "stuck" });
  await until(() => expect(store.enqueue).toHaveBeenCalled());
  await deliver(inbox, { id: "e" });
  expect([await handled.opened, log.codes()]).toMatchObject([{ id: "e" }, []]);
  stalled.open([]);
});

function useFakeTimers() {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date"] });
  onTestFinished(() => void vi.useRealTimers());
}

test("a holder whose renewals get no answer aborts before its lease lapses", async () => {
  useFakeTimers();
  const store = memoryStore();
  const started = gate();
  const settle = vi.spyOn(store, "settle").mockImplementation(() => gate().opened);
  const running = once(store, "k", ({ signal }) => started.open(signal) ?? gate().opened).catch(
    (error) => error,
  );
  const signal = await started.opened;
  await vi.advanceTimersByTimeAsync(17_000);
  expect(signal.aborted).toBe(false);
  settle.mockRestore();
  await vi.advanceTimersByTimeAsync(2000);
  expect([signal.aborted, await running]).toMatchObject([true, { code: "lease_lost" }]);
});

test.for(["answers", "has lost its connection"])(
  "a process that was frozen after its answer raises no alarm when the store then %s",
  async (what) => {
    useFakeTimers();
    const store = memoryStore();
    const woken = gate();
    const prune = vi.spyOn(store, "prune").mockImplementationOnce(async () => {
      await woken.opened;
      if (what !== "answers") throw Object.assign(new Error("reset"), { code: "ECONNRESET" });
      return 0;
    });
    const log = errorLog();
    const receiver = createReceiver({ webhooks: webhooks(), store, handler() {}, onError: log.onError });
    await deliver(receiver, { id: "e" });
    await vi.waitUntil(() => prune.mock.calls.length > 0);
    vi.setSystemTime(Date.now() + 600_000);
    await vi.advanceTimersToNextTimerAsync();
    woken.open();
    await receiver.close();
    expect(log.codes()).toEqual([]);
  },
);

test("pruning that keeps failing is reported", async () => {
  const store = memoryStore();
  vi.spyOn(store, "prune").mockRejectedValue(new Error("no"));
  const { inbox, log } = setUp(store);
  for (const _ of range(2)) await inbox.drain(() => {});
  expect(log.codes()).toEqual(["store_unavailable"]);
});
