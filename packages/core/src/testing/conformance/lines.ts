import { toBytes } from "../../encoding/json";
import { type Checks, HOUR_MS, lapse, range, same } from "./check";
import { settle } from "./claims";
import { type Inbox, queueOf } from "./inbox";

export const lineChecks: Checks<Inbox> = {
  async "events with one order key run one at a time, and hold up no others"(fixture) {
    const { store, other, key } = fixture;
    const { put, take, names, counts } = queueOf(fixture);
    for (const name of ["a1", "a2", "a3", "a4", "a5"]) await put(name, "a").then(lapse);
    await put("b1", "b");
    same(await names(take("t", HOUR_MS, 2)), ["a1", "b1"], "one of each key");
    same(await take("u", HOUR_MS, 9, other), [], "events behind a running one");
    same(await counts(), { pending: 4, due: 0, running: 2, dead: 0 }, "counts");
    await settle(store, key("a1"), "t", "done");
    same(await names(take("u")), ["a2"], "after a completion");
    await settle(store, key("a2"), "u", "dead");
    same(await names(take("v")), ["a3"], "after a dead letter");
    await settle(store, key("a3"), "v", "pending", { afterMs: HOUR_MS });
    await store.editEvents([key("a4")], { action: "purge", retentionMs: HOUR_MS });
    same(await names(take("w")), ["a5"], "after a retry and a purge");
  },

  async "racing workers never run one order key twice at once, and finish every event"(fixture) {
    const { store, other, key } = fixture;
    const { queue, take, counts } = queueOf(fixture);
    const lineOf = new Map(range(90).map((n) => [key(`${n}`), `${queue}/line${n % 3}`]));
    await store.enqueue(
      [...lineOf].map(([each, orderKey]) => ({ key: each, queue, body: toBytes("{}"), orderKey })),
    );
    const running = new Set<unknown>();
    await Promise.all(
      range(4).map(async (worker) => {
        const from = worker % 2 ? store : other;
        for (let round = 0, idle = 0; idle < 20; round++) {
          const token = `${worker}.${round}`;
          const taken = await take(token, HOUR_MS, 2, from);
          idle = taken.length > 0 ? 0 : idle + 1;
          for (const event of taken) {
            same(running.has(lineOf.get(event.key)), false, "a second event of one key running");
            running.add(lineOf.get(event.key));
          }
          for (const event of taken) {
            await from.readState([event.key]);
            running.delete(lineOf.get(event.key));
            await settle(from, event.key, token, "done");
          }
        }
      }),
    );
    same(await counts(), { pending: 0, due: 0, running: 0, dead: 0 }, "counts at the end");
  },

  async "racing workers leave no event waiting behind one that has finished"(fixture) {
    const { store, other, key } = fixture;
    const { queue, take } = queueOf(fixture);
    let sending = true;
    const send = async (): Promise<void> => {
      for (const n of range(300)) {
        const event = { key: key(`${n}`), queue, body: toBytes("{}"), orderKey: `${queue}/${n >> 2}` };
        await (n % 2 ? store : other).enqueue([event]);
      }
      sending = false;
    };
    let finished = 0;
    const work = async (from: Inbox): Promise<void> => {
      for (let idle = 0; sending || idle < 10; ) {
        const token = crypto.randomUUID();
        const taken = await take(token, HOUR_MS, 5, from);
        idle = taken.length > 0 || sending ? 0 : idle + 1;
        await Promise.all(taken.map((event) => settle(from, event.key, token, "done")));
        finished += taken.length;
      }
    };
    await Promise.all([send(), ...[store, other, store, other].map(work)]);
    same(finished, 300, "events finished");
  },

  async "one holder can take several events of a key, oldest first, and nobody else any"(fixture) {
    const { store, other, key } = fixture;
    const { queue } = queueOf(fixture);
    const take = async (from: Inbox, token: string, perKey: number, leaseMs = HOUR_MS): Promise<string> => {
      const taken = await from.take({ queue, token, leaseMs, limit: 20, perKey });
      return taken.map((event) => event.key.slice(-1)).join("");
    };
    const put = (names: string): Promise<unknown> =>
      store.enqueue(
        [...names].map((name) => ({ key: key(name), queue, body: toBytes("{}"), orderKey: `${queue}/k` })),
      );
    await put("hgfedc");
    same(await take(store, "t", 3), "hgf", "the first three");
    await put("ba");
    await settle(store, key("h"), "t", "done");
    await settle(store, key("g"), "t", "done");
    same(await take(other, "u", 3), "", "events while one of the three runs");
    await settle(store, key("f"), "t", "done");
    same(await take(other, "u", 3, 1), "edc", "the next three");
    await lapse();
    same(await take(store, "v", 1), "e", "the oldest of those that lapsed");
    same(await take(other, "w", 1), "", "the others while it runs");
    await settle(store, key("e"), "v", "done");
    same(await take(other, "w", 2), "dc", "the others afterwards");
  },
};
