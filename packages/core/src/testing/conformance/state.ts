import type { Store } from "../../store/contract";
import { type Checks, range, same } from "./check";

export const stateChecks: Checks<Store> = {
  async "state is written, read in order and deleted"({ store, other, key }) {
    const value = JSON.stringify(["Zoë 보따리 🧺", "\u0000\ud800", "'\"\\{,}", null]);
    await store.writeState([
      { key: key("a"), value },
      { key: key("b"), value: "null" },
    ]);
    same(await other.readState(["b", "none", "a"].map(key)), ["null", null, value], "values");
    await store.writeState([
      { key: key("a"), value: null },
      { key: key("none"), value: null },
    ]);
    same(
      await other.listState(key(""), "", 10),
      [{ key: key("b"), value: "null" }],
      "entries after a delete",
    );
  },

  async "a failed expectation leaves every key as it was"({ store, key }) {
    const [a, b, c] = ["a", "b", "c"].map(key) as [string, string, string];
    await store.writeState([{ key: b, value: "1" }]);
    for (const expect of ["0", null]) {
      const writes = [
        { key: a, value: "2", expect: null },
        { key: b, value: "2", expect },
        { key: c, value: "2" },
      ];
      same(await store.writeState(writes), false, "a wrong expectation");
      same(await store.readState([a, b, c]), [null, "1", null], "values after it");
    }
    same(await store.writeState([{ key: a, value: "2", expect: "1" }]), false, "expecting a missing value");
    same(
      await store.writeState([
        { key: a, value: "2", expect: null },
        { key: b, value: null, expect: "1" },
      ]),
      true,
      "right ones",
    );
    same(await store.readState([a, b]), ["2", null], "values after them");
  },

  async "racing compare-and-sets have one winner"({ store, other, key }) {
    let expect: string | null = null;
    for (const round of range(3)) {
      const won: boolean[] = await Promise.all(
        range(8).map((n) =>
          (n % 2 ? store : other).writeState([{ key: key("a"), value: `${round}.${n}`, expect }]),
        ),
      );
      same(won.filter(Boolean).length, 1, "winners");
      expect = `${round}.${won.indexOf(true)}`;
      same(await store.readState([key("a")]), [expect], "the winner's value");
    }
  },

  async "state is listed by literal prefix, in byte order, a page at a time"({ store, key }) {
    const inside = ["p_%/", "p_%/-", "p_%/Z", "p_%/a", "p_%/a/b", "p_%/~"].map(key);
    const outside = ["p_%", "p_%0", "pxy/a", "P_%/a"].map(key);
    await store.writeState([...outside, ...inside.toReversed()].map((each) => ({ key: each, value: "1" })));
    const page = async (after: string): Promise<string[]> =>
      (await store.listState(key("p_%/"), after, 4)).map((entry) => entry.key);
    same(await page(""), inside.slice(0, 4), "the first page");
    same(await page(inside[3] as string), inside.slice(4), "the second page");
    same(await page(inside[0] as string), inside.slice(1, 5), "a page after the prefix itself");
  },
};
