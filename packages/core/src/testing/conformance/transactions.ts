import type { TransactionalStore } from "../../store/contract";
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
        return inserting instanceof Promise ? inserting.then(last) : last();
      },
      settlement: { key, token, to: "done", afterMs: HOUR_MS },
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
