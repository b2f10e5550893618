// What one process commits to PostgreSQL with default settings, near and far.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { once } from "@hooks/core";
import { CREATE_EFFECTS, workUntilCommitted, writeInBatches, writeOneByOne } from "../../lib/effects.mjs";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { inTurn, median, nearAndFarRow, number, sized, timed } from "../../lib/measure.mjs";
import { roundTripsSoFar } from "../../lib/network.mjs";
import { withStore } from "../../lib/stores.mjs";

const key = (event) => event.data.subject;
const scope = ({ url }) => url.pathname.slice(1);

async function filled({ store, value, warm }, count, { keys, tenants, bytes } = {}) {
  await value(CREATE_EFFECTS);
  const inbox = await readyInbox(store, { key: keys && key, scope: tenants && scope });
  const all = deliveries(count, (index) => ({ subject: keys ? index % keys : index, bytes }));
  await deliver(
    inbox,
    all.map((each, index) => ({ ...each, url: `/${tenants ? index % tenants : ""}` })),
    1000,
  );
  await warm();
  return inbox;
}

const backlog = (handlerFor, count, shape) => (roundTripMs) =>
  withStore(
    "PostgreSQL",
    async (db) => {
      const inbox = await filled(db, count, shape);
      const cost = await timed(count, () => workUntilCommitted(inbox, count, handlerFor));
      assert.equal(await db.value("SELECT count(*) FROM effects"), count);
      return cost;
    },
    { roundTripMs },
  );

/** Beyond the callback's one statement, and for the worker with its takes included. */
function roundTrips() {
  const count = sized(1000);
  async function tripsOf(work) {
    const before = await roundTripsSoFar(2);
    await work();
    return (await roundTripsSoFar(2)) - before;
  }
  return withStore(
    "PostgreSQL",
    async (db) => {
      const inbox = await filled(db, count);
      const inWorker = (await tripsOf(() => workUntilCommitted(inbox, count, writeOneByOne))) / count - 1;
      const { value: trips } = await once(db.store, "key", ({ transaction }) =>
        tripsOf(() => transaction((tx) => tx.query("SELECT $1::int", [1]))),
      );
      const per = "round trips beyond the callback's own";
      return [
        { label: "A lone `transaction`", per, second: number(trips - 1), target: "≤ 2", met: trips - 1 <= 2 },
        {
          label: "The same in a worker, with its share of the takes",
          per,
          second: number(inWorker),
          target: "≤ 2",
          met: inWorker <= 2,
        },
      ];
    },
    { roundTripMs: 2 },
  );
}

/** How many of a loud tenant's slow events start between a quiet tenant's 200 and its own start. */
function handlersAhead(roundTripMs) {
  return withStore(
    "PostgreSQL",
    async (db) => {
      const inbox = await filled(db, 2000, { tenants: 1 });
      const started = Promise.withResolvers();
      let ahead = 0;
      void inbox.work((_, { scope }) => (scope === "quiet" ? started.resolve(ahead) : ++ahead && sleep(50)));
      await sleep(500);
      await deliver(inbox, [{ ...deliveries(1)[0], url: "/quiet" }]);
      ahead = 0;
      return started.promise.finally(inbox.close);
    },
    { roundTripMs },
  );
}

export default async function () {
  const paths = [
    ["`inBatches`", backlog(writeInBatches, sized(20_000))],
    ["`inBatches`, 20 KB events", backlog(writeInBatches, sized(2000), { bytes: 20_000 })],
    ["`inBatches`, 1,000 tenants", backlog(writeInBatches, sized(10_000), { tenants: 1000 })],
    ["`inBatches`, four events to a key", backlog(writeInBatches, sized(10_000), { keys: sized(2500) })],
    ["`inBatches`, one hot key", backlog(writeInBatches, sized(10_000), { keys: 1 }), 5000],
    ["A `transaction` for each event", backlog(writeOneByOne, sized(1500))],
    ["A `transaction` for each event, one hot key", backlog(writeOneByOne, sized(100), { keys: 1 })],
  ];
  const rows = [];
  for (const [label, cost, atLeast] of paths)
    rows.push(await nearAndFarRow(label, "events committed", cost, atLeast));
  rows[0].settings =
    "Workers: a backlog of 200-byte events on `pg`, with default settings and a row inserted for each event.";
  const ahead = await inTurn(
    "quiet tenant",
    { near: () => handlersAhead(0), far: () => handlersAhead(2) },
    [],
  );
  const most = Math.max(...ahead.near, ...ahead.far);
  rows.push(...(await roundTrips()), {
    label: "A quiet tenant's event, behind 2,000 of another that take 50 ms each",
    per: "handlers that start before it",
    first: number(median(ahead.near)),
    second: number(median(ahead.far)),
    target: "≤ 10, the concurrency",
    met: most <= 10,
  });
  return rows;
}
