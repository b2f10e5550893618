import type { Settlement, Store } from "../../store/contract";
import { type Checks, HOUR_MS, lapse, range, same } from "./check";

export async function claim(store: Store, key: string, token: string, leaseMs = HOUR_MS): Promise<unknown> {
  return (await store.claim([{ key, token, leaseMs }]))[0];
}

export async function settle(
  store: Store,
  key: string,
  token: string,
  to: Settlement["to"],
  more?: Partial<Settlement>,
): Promise<unknown> {
  return (await store.settle([{ key, token, to, afterMs: to === "pending" ? 0 : HOUR_MS, ...more }]))[0];
}

export const claimChecks: Checks<Store> = {
  async "a claim is busy while held, and done once completed"({ store, other, key }) {
    same(await claim(store, key("a"), "first"), "claimed", "a free key");
    same(await claim(other, key("a"), "second"), "busy", "a held key");
    same(await settle(store, key("a"), "first", "done"), true, "the holder's completion");
    same(await claim(other, key("a"), "second"), "done", "a completed key");
    same(await settle(store, key("a"), "first", "pending"), false, "a release after completion");
    same(await settle(store, key("a"), "first", "running"), false, "a renewal after completion");
  },

  async "a released claim is free at once"({ store, other, key }) {
    await claim(store, key("a"), "first");
    same(await settle(store, key("a"), "first", "pending"), true, "the holder's release");
    same(await settle(store, key("a"), "first", "done"), false, "a completion after release");
    same(await claim(other, key("a"), "second"), "claimed", "a released key");
  },

  async "a batch gives each result in its place"({ store, key }) {
    await claim(store, key("z"), "t");
    await claim(store, key("m"), "t");
    await settle(store, key("m"), "t", "done");
    const keys = ["z", "a", "m", "A"].map(key);
    const claimed = await store.claim(keys.map((each) => ({ key: each, token: "u", leaseMs: HOUR_MS })));
    same(claimed, ["busy", "claimed", "done", "claimed"], "claims");
    const settled = await store.settle(
      keys.map((each) => ({ key: each, token: "u", to: "done", afterMs: HOUR_MS })),
    );
    same(settled, [false, true, false, true], "settlements");
  },

  async "racing claims have one winner per key, fresh or lapsed"({ store, other, key }) {
    const keys = range(20).map((n) => key(`${n}`));
    await store.claim(keys.slice(10).map((each) => ({ key: each, token: "dead", leaseMs: 1 })));
    await lapse();
    const winners = await Promise.all(
      range(8).map(async (racer) => {
        const order = racer % 3 === 0 ? keys : keys.toReversed();
        const requests = order.map((each) => ({ key: each, token: `racer${racer}`, leaseMs: HOUR_MS }));
        const results = await (racer % 2 === 0 ? store : other).claim(requests);
        return order.filter((_, index) => results[index] === "claimed");
      }),
    );
    same(winners.flat().sort(), keys.toSorted(), "keys won");
  },

  async "a holder whose lease was taken can neither renew, complete nor release"({ store, other, key }) {
    await claim(store, key("a"), "first", 1);
    await lapse();
    same(await claim(other, key("a"), "second"), "claimed", "a lapsed key");
    for (const to of ["running", "done", "pending"] as const) {
      same(await settle(store, key("a"), "first", to), false, `the old holder's change to ${to}`);
    }
    same(await claim(store, key("a"), "third"), "busy", "the new holder's key");
  },

  async "a lapsed lease can be renewed until it is taken"({ store, other, key }) {
    await claim(store, key("a"), "first", 1);
    await lapse();
    await store.prune(1000);
    same(await settle(store, key("a"), "first", "running"), true, "a late renewal");
    same(await claim(other, key("a"), "second"), "busy", "a renewed key");
  },

  async "a completed id lasts for its retention, and pruning is bounded"({ store, key }) {
    for (const name of ["old1", "old2", "old3", "new"]) {
      await claim(store, key(name), "t");
      await settle(store, key(name), "t", "done", { afterMs: name === "new" ? 30 * 24 * HOUR_MS : 1 });
    }
    await lapse();
    same(await claim(store, key("old1"), "u"), "claimed", "an expired id");
    same((await store.prune(1)) <= 1, true, "pruning within its limit");
    await store.prune(1000);
    same(await claim(store, key("new"), "u"), "done", "an id within its retention");
    same(await claim(store, key("old1"), "v"), "busy", "a running claim after pruning");
  },

  async "the longest key works"({ store, key }) {
    const longest = (
      key("") +
      range(60)
        .map(() => crypto.randomUUID())
        .join("")
    ).slice(0, 2000);
    same(await claim(store, longest, "t"), "claimed", "a long claim");
    same(await store.writeState([{ key: longest, value: "1" }]), true, "a long state key");
  },
};
