// Claiming after much traffic, while a long report elsewhere in the database keeps vacuum from its work.
import assert from "node:assert/strict";
import pg from "pg";
import { delivery, digestOf, eventBody } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { growthRow, options, sized, timed } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

const [CHURNED, STEP, PROBED] = [sized(400_000), sized(50_000), 100];
const body = Buffer.from(eventBody(0));

async function churn(inbox, store, from) {
  for (let at = from; at < from + STEP; at += 1000) {
    const event = (_, n) => ({
      key: `finchnode//old_${digestOf(at + n)}/`,
      queue: "finchnode",
      body,
      orderKey: null,
    });
    await store.enqueue(Array.from({ length: 1000 }, event));
  }
  assert.equal((await inbox.drain(() => {}, { budgetMs: 300_000 })).handled, STEP);
}

/** Events of one key, so that each costs one claim and one completion. */
async function claimCosts({ store, url }, holdsSnapshot) {
  const inbox = await readyInbox(store, { key: () => "hot" });
  const report = new pg.Client(url);
  await report.connect();
  if (holdsSnapshot) await report.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  for (let done = 0; done < CHURNED; done += STEP) await churn(inbox, store, done);
  const costs = [];
  for (let round = 0; round < options.rounds; round++) {
    await deliver(
      inbox,
      Array.from({ length: PROBED }, (_, n) => delivery(round * PROBED + n)),
    );
    costs.push(await timed(PROBED, async () => assert.equal((await inbox.drain(() => {})).handled, PROBED)));
  }
  await report.end();
  return costs;
}

export default async function () {
  const small = await withStore("PostgreSQL", (db) => claimCosts(db, false));
  const large = await withStore("PostgreSQL", (db) => claimCosts(db, true));
  const label = "Claiming on PostgreSQL, without and with an old snapshot";
  return [
    growthRow({
      label,
      per: "per event (events before it)",
      sizes: [CHURNED, CHURNED],
      small,
      large,
      atMost: 5,
    }),
  ];
}
