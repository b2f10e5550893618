import type { Settlement, TransactionalStore } from "../../store/contract";
import { type Checks, HOUR_MS, lapse, same } from "./check";
import { claim } from "./claims";

/** A table of your own, with which the suite checks that writes commit and roll back with the claim. */
export interface ProbeTable<Tx> {
  /** Adds a row with this id through `tx`. */
  insert(tx: Tx, id: string): unknown;
  /** Counts the committed rows with this id. */
  count(id: string): number | Promise<number>;
}

export function transactionChecks<Tx>(table: ProbeTable<Tx> | undefined): Checks<TransactionalStore<Tx>> {
  function complete(
    store: TransactionalStore<Tx>,
    key: string,
    token: string,
    last: () => unknown,
  ): Promise<unknown> {
    return store.transaction({
      run(tx) {
        const inserting = table?.insert(tx, key);
        return "then" in Object(inserting) ? Promise.resolve(inserting).then(last) : last();
      },
      settlements: [{ key, token, to: "done", afterMs: HOUR_MS }],
      writes: [{ key, value: JSON.stringify(token) }],
    });
  }

  async function committed(store: TransactionalStore<Tx>, key: string, token: string | null): Promise<void> {
    same(await store.readState([key]), [token && JSON.stringify(token)], "the state");
    if (table) same(await table.count(key), token ? 1 : 0, "rows in the table");
    same(await claim(store, key, "late"), token ? "done" : "busy", "the claim");
  }

  return {
    async "a transaction commits its writes, its state and the completion"({ store, other, key }) {
      await claim(store, key("a"), "t");
      same(await complete(store, key("a"), "t", () => 7), { result: 7 }, "the result");
      same(await complete(store, key("a"), "t", () => 8), undefined, "a second transaction");
      await committed(other, key("a"), "t");
    },

    async "a callback's error passes through, and only its own writes roll back"({ store, other, key }) {
      const failure = new Error("from the callback");
      await Promise.all(["bad", "good"].map((name) => claim(store, key(name), "t")));
      const failing = complete(store, key("bad"), "t", () => {
        throw failure;
      }).catch((error) => error === failure);
      await complete(store, key("good"), "t", () => {});
      same(await failing, true, "the same error");
      await committed(other, key("bad"), null);
      await committed(other, key("good"), "t");
    },

    async "a transaction completes all of its claims, or none"({ store, other, key }) {
      const keys = ["c", "a", "b"].map(key);
      await store.claim(keys.map((each) => ({ key: each, token: "t", leaseMs: HOUR_MS })));
      const completeAs = (...tokens: string[]): Promise<unknown> =>
        store.transaction({
          run: () => 1,
          settlements: keys.map((each, n) => ({
            key: each,
            token: tokens[n] as string,
            to: "done",
            afterMs: HOUR_MS,
          })),
          writes: [],
        });
      const claims = (): Promise<unknown> => Promise.all(keys.map((each) => claim(other, each, "late")));
      same(await completeAs("t", "t", "other"), undefined, "with one claim lost");
      same(await claims(), ["busy", "busy", "busy"], "the claims after that");
      same(await completeAs("t", "t", "t"), { result: 1 }, "with all held");
      same(await claims(), ["done", "done", "done"], "the claims at the end");
    },

    async "a large batch commits whole and alone, though some of its leases were renewed"({
      store,
      other,
      key,
    }) {
      const queue = key("queue");
      const events = Array.from({ length: 60 }, (_, n) => ({
        key: key(`e${n}`),
        queue,
        body: Uint8Array.of(n),
        orderKey: null,
      }));
      await store.enqueue(events);
      const taken = await store.take({ queue, token: "t", leaseMs: HOUR_MS, limit: 60 });
      const keys = taken.map((event) => event.key).sort();
      const to = (status: Settlement["to"], some: string[]): Settlement[] =>
        some.map((each) => ({ key: each, token: "t", to: status, afterMs: HOUR_MS }));
      const completeAll = (some: string[]): Promise<unknown> =>
        store.transaction({ run: () => 1, settlements: to("done", some), writes: [] });
      await store.settle([...to("running", keys.slice(10, 20)), ...to("pending", keys.slice(59))]);
      same(await completeAll(keys), undefined, "with one claim given back");
      same(await completeAll(keys.slice(0, 50)), { result: 1 }, "with fifty that are held");
      const completed = await Promise.all(keys.map((each) => other.isCompleted(each)));
      same(
        completed,
        keys.map((_, n) => n < 50),
        "which are completed",
      );
    },

    async "`tx` refuses work once its callback has ended, well or badly"({ store, key }) {
      for (const name of table ? ["returns", "throws"] : []) {
        await claim(store, key(name), "t");
        let writeLate: () => unknown = () => {};
        const run = (tx: Tx): void => {
          writeLate = () => table?.insert(tx, key(name));
          if (name === "throws") throw new Error("from the callback");
        };
        const settlements = [{ key: key(name), token: "t", to: "done", afterMs: HOUR_MS } as const];
        await store.transaction({ run, settlements, writes: [] }).catch(() => {});
        const refused = await (async () => writeLate())().then(
          () => false,
          () => true,
        );
        same(
          [refused, await table?.count(key(name))],
          [true, 0],
          `a refusal and no rows, after one that ${name}`,
        );
      }
    },

    async "keys, tokens and state stay text in a transaction"({ store, other, key }) {
      const odd = key(`'"\\{,}$1;--`);
      await claim(store, odd, `t'"\\`);
      const value = JSON.stringify(`'); \\' "$1" $$`);
      const settlements = [{ key: odd, token: `t'"\\`, to: "done", afterMs: HOUR_MS } as const];
      await store.transaction({ run() {}, settlements, writes: [{ key: odd, value }] });
      same(
        [await other.readState([odd]), await claim(other, odd, "late")],
        [[value], "done"],
        "the state and the claim",
      );
    },

    async "of an old and a new holder, only the new one commits"({ store, other, key }) {
      await claim(store, key("a"), "old", 1);
      await lapse();
      await claim(other, key("a"), "new");
      const results = await Promise.all([
        complete(store, key("a"), "old", () => 1),
        complete(other, key("a"), "new", () => 2),
      ]);
      same(results, [undefined, { result: 2 }], "results");
      await committed(store, key("a"), "new");
    },
  };
}
