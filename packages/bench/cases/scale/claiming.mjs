// Claiming from a table with a million finished rows and 100,000 pending, and from a near-empty one.
import assert from "node:assert/strict";
import { digestOf, eventBody } from "../../lib/events.mjs";
import { growthRow, inTurn, measured, sized } from "../../lib/measure.mjs";
import { SQL_STORES, withStore } from "../../lib/stores.mjs";

const [FINISHED, PENDING, TAKEN, BATCH] = [sized(1_000_000), sized(100_000), sized(2000), 10];
const body = Buffer.from(eventBody(0));
const lease = { queue: "bench", token: "token", leaseMs: 60_000 };
const DAY_MS = 86_400_000;
let serial = 0;

async function add(store, count) {
  for (let left = count; left > 0; left -= 5000) {
    const event = () => ({ key: `bench//evt_${digestOf(serial++)}/`, queue: "bench", body, orderKey: null });
    await store.enqueue(Array.from({ length: Math.min(left, 5000) }, event));
  }
}

/** Takes and completes `limit` events, and gives the microseconds that the taking took. */
async function finish(store, limit, afterMs = DAY_MS) {
  const startedAt = performance.now();
  const taken = await store.take({ ...lease, limit });
  const cost = (performance.now() - startedAt) * 1000;
  const held = await store.settle(taken.map(({ key }) => ({ key, token: lease.token, to: "done", afterMs })));
  assert.equal(held.filter(Boolean).length, limit);
  return cost;
}

async function claimCost(store, keepMs) {
  await store.prune(TAKEN);
  await add(store, TAKEN);
  return measured(async () => {
    let total = 0;
    for (let taken = 0; taken < TAKEN; taken += BATCH) total += await finish(store, BATCH, keepMs);
    return total / TAKEN;
  });
}

async function compare(kind, store, nearEmpty) {
  // Every row goes through the store, with no manual vacuum, so that the table has a real one's history.
  for (let done = 0; done < FINISHED; done += 20_000) {
    await add(store, 20_000);
    for (let part = 0; part < 4; part++) await finish(store, 5000);
  }
  await add(store, PENDING);
  const { small, ours } = await inTurn(`claiming ${kind}`, {
    // Pruned, not made anew: a new file's commits cost more while its log grows, which would flatter the ratio.
    small: () => claimCost(nearEmpty, 0),
    ours: () => claimCost(store),
  });
  assert.equal((await store.countEvents("bench")).pending, PENDING);
  const label = `Claiming on ${kind}, ten events at a time`;
  const sizes = [TAKEN, FINISHED + PENDING];
  return growthRow({ label, per: "per event (rows in the table)", sizes, small, large: ours, atMost: 2 });
}

export default async function () {
  const rows = [];
  for (const kind of SQL_STORES) {
    rows.push(
      await withStore(kind, (large) => withStore(kind, (small) => compare(kind, large.store, small.store))),
    );
  }
  return rows;
}
