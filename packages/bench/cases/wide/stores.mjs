// Each store through `once`, a receiver, an inbox and `transaction`, with 64 callers.
import assert from "node:assert/strict";
import { createReceiver, once } from "@hooks/core";
import { deliveries, digestOf } from "../../lib/events.mjs";
import { deliver, readyInbox, webhooks, workOff } from "../../lib/inbox.mjs";
import { concurrently, tenfold, timed } from "../../lib/measure.mjs";
import { SQL_STORES, withStore } from "../../lib/stores.mjs";

const INBOX_STORES = ["memory", ...SQL_STORES];
const ALL_STORES = [...INBOX_STORES, "Redis"];

async function throughOnce({ store }, count) {
  const keys = Array.from({ length: count }, (_, index) => digestOf(index));
  await once(store, "set up", () => {});
  return timed(count, () =>
    concurrently(64, count, async (at) => assert.ok((await once(store, keys[at], () => {})).ran)),
  );
}

async function throughReceiver({ store }, count) {
  let runs = 0;
  const receiver = createReceiver({ webhooks, store, handler: () => void runs++ });
  const all = deliveries(count);
  await once(store, "set up", () => {});
  const cost = await timed(count, () => deliver(receiver, all));
  await receiver.close();
  assert.equal(runs, count);
  return cost;
}

async function throughInbox({ store }, count) {
  const inbox = await readyInbox(store);
  const all = deliveries(count);
  return (await timed(count, () => deliver(inbox, all))) + (await workOff(inbox, count));
}

async function throughDrain({ store }, count) {
  const inbox = await readyInbox(store);
  await deliver(inbox, deliveries(count), 1000);
  return timed(count, async () =>
    assert.deepEqual(await inbox.drain(() => {}), { handled: count, failed: 0, more: false }),
  );
}

async function throughTransaction({ store, run, value, warm }, count) {
  const inbox = await readyInbox(store);
  await value("CREATE TABLE effects (id text PRIMARY KEY)");
  await deliver(inbox, deliveries(count), 1000);
  await warm?.();
  const handler = ({ id }, { transaction }) =>
    transaction((tx) => run(tx, "INSERT INTO effects VALUES ($1)", [id]));
  const cost = await workOff(inbox, count, { handler });
  assert.equal(await value("SELECT count(*) FROM effects"), count);
  return cost;
}

export default async function () {
  const paths = [
    ["`once`", ALL_STORES, 1000, throughOnce],
    ["Receiver", ALL_STORES, 1000, throughReceiver],
    ["Inbox, storing and `work`", INBOX_STORES, 1000, throughInbox],
    ["Inbox, `drain`", INBOX_STORES, 1000, throughDrain],
    ["`transaction` with one insert", SQL_STORES, 300, throughTransaction],
  ];
  const rows = [];
  for (const [name, kinds, usual, cost] of paths) {
    for (const kind of kinds) {
      rows.push(
        await tenfold(`${name}, ${kind}`, "event", usual, (count) =>
          withStore(kind, (db) => cost(db, count)),
        ),
      );
    }
  }
  return rows;
}
