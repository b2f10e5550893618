// The paths that release 0.1.0 had, side by side with it.
import assert from "node:assert/strict";
import { CREATE_EFFECTS, workUntilCommitted, writeOneByOne } from "../../lib/effects.mjs";
import { deliveries } from "../../lib/events.mjs";
import { deliver, workOff } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { inTurn, peerRow, sized, timed } from "../../lib/measure.mjs";
import { current, released } from "../../lib/released.mjs";
import { withStore } from "../../lib/stores.mjs";

function on(kind, measure, settings) {
  return (sdk) =>
    withStore(
      kind,
      async (db) => {
        const inbox = sdk.inboxOn(db.pool ? sdk.postgresStore(db.pool) : sdk.sqliteStore(db.db));
        await inbox.status();
        await db.warm?.();
        return measure(inbox, sdk, db);
      },
      settings,
    );
}

const overHttp = (connections) => async (inbox, sdk) => {
  const result = await load(sdk.toNodeHandler(inbox), {
    connections,
    ms: sized(1500),
    count: sized(100_000),
  });
  assert.equal((await inbox.status()).pending, result.answered);
  return result.cost;
};

const direct = (callers, count) => async (inbox) => {
  const all = deliveries(count);
  const cost = await timed(count, () => deliver(inbox, all, callers));
  assert.equal((await inbox.status()).pending, count);
  return cost;
};

async function emptyHandler(inbox) {
  await deliver(inbox, deliveries(sized(20_000)), 1000);
  return workOff(inbox, sized(20_000));
}

const transactions = (count) => async (inbox, _sdk, db) => {
  await db.value(CREATE_EFFECTS);
  await deliver(inbox, deliveries(count), 1000);
  return timed(count, () => workUntilCommitted(inbox, count, writeOneByOne));
};

export default async function () {
  const paths = [
    ["Acknowledgements on `pg` over HTTP, 64 connections", on("PostgreSQL", overHttp(64)), 0.95],
    ["Acknowledgements on `pg` over HTTP, one connection", on("PostgreSQL", overHttp(1)), 0.95],
    ["Acknowledgements on SQLite, 64 callers", on("SQLite", direct(64, sized(20_000))), 0.95],
    ["Acknowledgements on SQLite, one caller", on("SQLite", direct(1, sized(2000))), 0.95],
    ["A backlog on `pg`, empty handler", on("PostgreSQL", emptyHandler)],
    ["A `transaction` for each event", on("PostgreSQL", transactions(sized(1500)))],
    ["The same across 20 ms", on("PostgreSQL", transactions(sized(150)), { roundTripMs: 20 })],
  ];
  const rows = [];
  for (const [label, cost, atLeast] of paths) {
    const samples = await inTurn(label, { ours: () => cost(current), theirs: () => cost(released) });
    rows.push(peerRow({ label, peer: "Release 0.1.0", ...samples, atLeast }));
  }
  return rows;
}
