import { toBytes } from "../../encoding/json";
import type { EventQuery, TakenEvent, TransactionalStore } from "../../store/contract";
import { type Checks, type Fixture, HOUR_MS, lapse, range, same } from "./check";
import { claim, settle } from "./claims";

export type Inbox = TransactionalStore<unknown>;

/** The fixture's queue, with events known by short names. */
export function queueOf({ store, key }: Fixture<Inbox>) {
  const queue = key("queue");
  const nameOf = (event: { key: string }): string => event.key.slice(key("").length);
  const take = (token: string, leaseMs = HOUR_MS, limit = 100, from = store): Promise<TakenEvent[]> =>
    from.take({ queue, token, leaseMs, limit });
  return {
    queue,
    take,
    put: (name: string, orderKey?: string, body = toBytes(`body of ${name}`)) =>
      store.enqueue([
        { key: key(name), queue, body, orderKey: orderKey ? `${queue}/${orderKey}` : null, isObserved: true },
      ]),
    names: async (events: Promise<{ key: string }[]>) => (await events).map(nameOf).sort(),
    find: (query: Partial<EventQuery> = {}) => store.findEvents({ queue, after: "", limit: 100, ...query }),
    async counts() {
      const { pending, due, running, dead } = await store.countEvents(queue);
      return { pending, due, running, dead };
    },
  };
}

export const inboxChecks: Checks<Inbox> = {
  async "an event is stored once, byte for byte, in its own queue"(fixture) {
    const { store, key } = fixture;
    const { put, take, find } = queueOf(fixture);
    await put("a", undefined, Uint8Array.from(range(256)));
    await put("a");
    same(
      await store.take({ queue: key("elsewhere"), token: "t", leaseMs: HOUR_MS, limit: 9 }),
      [],
      "another queue",
    );
    const taken = (await take("t")).map(({ body, attempts, lapses }) => [[...body], attempts, lapses]);
    same(taken, [[range(256), 1, 0]], "the event");
    await put("a");
    same(await take("u"), [], "a running event");
    await settle(store, key("a"), "t", "done");
    await put("a");
    same(await find(), [], "bodies held after completion");
  },

  async "storing names the keys that it left out, and a completed key is told from any other"(fixture) {
    const { store, key } = fixture;
    const { queue, put, take } = queueOf(fixture);
    const names = ["done", "expired", "held", "new"];
    for (const name of names.slice(0, 3)) same(await put(name), [], "the keys left out of a new event");
    await take("t");
    await store.settle([
      { key: key("done"), token: "t", to: "done", afterMs: HOUR_MS },
      { key: key("expired"), token: "t", to: "done", afterMs: 0 },
    ]);
    const completed = await Promise.all(names.map((name) => store.isCompleted(key(name))));
    same(completed, [true, false, false, false], "which keys are completed");
    const events = names.map((name) => ({
      key: key(name),
      queue,
      body: toBytes("{}"),
      orderKey: null,
      isObserved: true,
    }));
    same((await store.enqueue(events)).sort(), [key("done"), key("held")], "the keys left out");
    await store.enqueue(
      [...events, { key: key("last"), queue, body: toBytes("{}"), orderKey: null }].map((event) => ({
        ...event,
        isObserved: false,
      })),
    );
    same((await take("u")).length, 3, "events due after the same again, unobserved");
  },

  async "pending events are found, those behind a running key included"(fixture) {
    const { put, take, find, names } = queueOf(fixture);
    await put("a", "line");
    await take("t");
    await put("b", "line");
    await take("u");
    await put("c");
    same(await names(find({ status: "pending" })), ["b", "c"], "pending events");
    same(await names(find({ status: "running" })), ["a"], "running events");
  },

  async "racing writers and takers hand each event out once"(fixture) {
    const { store, other, key } = fixture;
    const { queue, take, names } = queueOf(fixture);
    const events = range(60).map((n) => ({
      key: key(`${n}`),
      queue,
      body: toBytes("{}"),
      orderKey: null,
      isObserved: true,
    }));
    const leftOut = await Promise.all(
      range(6).map((n) => (n % 2 ? store.enqueue(events) : other.enqueue(events.toReversed()))),
    );
    same(leftOut.flat().length, 5 * 60, "keys left out");
    const batches = await Promise.all(range(6).map((n) => take(`t${n}`, HOUR_MS, 7, n % 2 ? store : other)));
    same(
      batches.filter((batch) => batch.length > 7),
      [],
      "batches over their limit",
    );
    same(
      await names(take("rest").then((rest) => rest.concat(...batches))),
      range(60).map(String).sort(),
      "events taken",
    );
  },

  async "a lapsed lease is due at once, and is counted"(fixture) {
    const { store, key } = fixture;
    const { put, take, counts } = queueOf(fixture);
    await put("a", "line");
    await take("first", 1);
    await lapse();
    same(await counts(), { pending: 0, due: 1, running: 1, dead: 0 }, "counts");
    same(
      (await take("second")).map(({ attempts, lapses }) => [attempts, lapses]),
      [[2, 1]],
      "attempts and lapses",
    );
    same(await settle(store, key("a"), "first", "done"), false, "the old holder's completion");
    await settle(store, key("a"), "second", "pending");
    same(
      (await take("third")).map(({ lapses }) => lapses),
      [0],
      "lapses after an ordinary failure",
    );
  },

  async "an event of a failed batch keeps its attempt, and has one lapse from then on"(fixture) {
    const { store, key } = fixture;
    const { put, take } = queueOf(fixture);
    await put("a");
    await take("t");
    for (const fromFailedBatch of [true, true, false]) {
      await settle(store, key("a"), "t", "pending", { unstarted: true, fromFailedBatch });
      same(
        (await take("t")).map(({ attempts, lapses }) => [attempts, lapses]),
        [[1, 1]],
        "attempts and lapses",
      );
    }
  },

  async "a retry waits, and a refund restores the attempt and the place in line"(fixture) {
    const { store, key } = fixture;
    const { put, take, find, names } = queueOf(fixture);
    for (const name of ["c", "b", "a"]) await put(name).then(lapse);
    same(await names(take("t", HOUR_MS, 2)), ["b", "c"], "the two oldest");
    await settle(store, key("c"), "t", "pending", { afterMs: HOUR_MS, error: '"boom"' });
    await settle(store, key("b"), "t", "pending", { unstarted: true });
    same(
      (await take("u", HOUR_MS, 1)).map((event) => [event.key, event.attempts]),
      [[key("b"), 1]],
      "the refunded one",
    );
    same(await names(take("u")), ["a"], "what else is due");
    same(
      (await find({ key: key("c") })).map(({ status, error }) => [status, error]),
      [["pending", '"boom"']],
      "the retry",
    );
    same(
      ((await store.countEvents(key("queue"))).oldestPendingMs ?? 0) >= 50,
      true,
      "the oldest pending age",
    );
  },

  async "an event keeps its trace, and tells when it was received"(fixture) {
    const { store, key } = fixture;
    const { queue, take } = queueOf(fixture);
    await store.enqueue([
      { key: key("a"), queue, body: toBytes("{}"), orderKey: null, trace: "00-ab-cd-01" },
    ]);
    const [event] = await take("t");
    same(event?.trace, "00-ab-cd-01", "the trace");
    same(Math.abs((event?.receivedAtMs ?? 0) - Date.now()) < HOUR_MS, true, "a time of receipt near now");
  },

  async "an error in any script is stored, and fails none of its neighbours"(fixture) {
    const { store, key } = fixture;
    const { put, take, find } = queueOf(fixture);
    const texts = ["plain", "보따리 🧺 Zoë", "\u0000\ud800 '\"\\{,}"];
    for (const n of range(3)) await put(`${n}`);
    await take("t");
    const settlements = texts.map(
      (text, n) =>
        ({ key: key(`${n}`), token: "t", to: "dead", afterMs: 0, error: JSON.stringify(text) }) as const,
    );
    same(await store.settle(settlements), [true, true, true], "settlements");
    same(
      (await find()).map(({ error }) => JSON.parse(error ?? "null")),
      texts,
      "the errors",
    );
  },

  async "tenants take turns, and what one leaves goes to the others"(fixture) {
    const { store, key } = fixture;
    const { queue, take, names } = queueOf(fixture);
    for (const [tenant, count] of [
      ["loud", 60],
      ["busy", 20],
      ["quiet", 1],
    ] as const) {
      await store.enqueue(
        range(count).map((n) => ({
          key: key(`${tenant}/${n}`),
          queue,
          body: toBytes("{}"),
          orderKey: null,
          tenant,
        })),
      );
      await lapse();
    }
    const tenantsOf = async (limit: number): Promise<string[]> =>
      (await names(take("t", HOUR_MS, limit))).map((name) => name.split("/")[0] as string);
    const turns = [...(await tenantsOf(1)), ...(await tenantsOf(1)), ...(await tenantsOf(1))];
    same(turns.sort(), ["busy", "loud", "quiet"], "three turns");
    same(await tenantsOf(4), ["busy", "busy", "loud", "loud"], "shares of one take");
    same((await tenantsOf(60)).length, 60, "events in a take that one tenant cannot fill its half of");
  },

  async "dead letters and kept events can be found, replayed and discarded"(fixture) {
    const { store, key } = fixture;
    const { put, take, find, names, counts } = queueOf(fixture);
    for (const name of ["dead1", "dead2", "kept", "running"]) await put(name);
    await take("t");
    await settle(store, key("dead1"), "t", "dead", { afterMs: 0, error: '"100% wrong"' });
    await settle(store, key("dead2"), "t", "dead", { afterMs: 0 });
    await settle(store, key("kept"), "t", "done", { keepBody: true });
    await put("dead1").then(lapse);
    await store.prune(1000);
    same(await counts(), { pending: 0, due: 0, running: 1, dead: 2 }, "counts");
    same(await names(find({ status: "dead", limit: 1 })), ["dead1"], "the first dead letter");
    same(await names(find({ status: "dead", after: key("dead1") })), ["dead2"], "the next");
    same(await names(find({ status: "done" })), ["kept"], "kept events");
    same(await names(find({ containing: "of run" })), ["running"], "a search of bodies");
    same(await names(find({ containing: "%" })), ["dead1"], "a search of errors");
    same(await store.editEvents([key("dead1")], { action: "erase_error" }), 1, "errors erased");
    same(await find({ containing: "%" }), [], "a search after that");
    const discard = { action: "discard", retentionMs: HOUR_MS } as const;
    same(await store.editEvents(["dead2", "running", "none"].map(key), discard), 1, "events discarded");
    same(
      await store.editEvents(["dead1", "dead2", "kept", "running"].map(key), { action: "replay" }),
      2,
      "events replayed",
    );
    await put("dead2");
    same(
      (await take("u")).map(({ attempts }) => attempts),
      [1, 1],
      "attempts after a replay",
    );
    same(
      await store.editEvents([key("running")], { action: "purge", retentionMs: HOUR_MS }),
      1,
      "events purged",
    );
    same(await settle(store, key("running"), "t", "pending"), false, "a purged event's release");
    same(await names(find()), ["dead1", "kept"], "bodies held at the end");
  },

  async "pruning takes a kept body with its id, and no pending event"(fixture) {
    const { store, key } = fixture;
    const { put, take, find, names } = queueOf(fixture);
    await put("kept");
    await take("t");
    await settle(store, key("kept"), "t", "done", { afterMs: 1, keepBody: true });
    await put("pending").then(lapse);
    while ((await store.prune(1000)) > 0);
    same(await names(find()), ["pending"], "bodies held");
  },

  async "a receiver and an inbox that share a key lose nothing"(fixture) {
    const { store, key } = fixture;
    const { put, take, names } = queueOf(fixture);
    await put("stored");
    same(await claim(store, key("stored"), "receiver"), "busy", "claiming an inbox event");
    for (const name of ["fails", "succeeds"]) await claim(store, key(name), "receiver").then(() => put(name));
    same(await names(take("t")), ["stored"], "events while the receiver runs");
    await settle(store, key("fails"), "receiver", "pending");
    await settle(store, key("succeeds"), "receiver", "done");
    same(await names(take("t")), ["fails"], "events afterwards");
  },
};
