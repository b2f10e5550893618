// Durable acknowledgements on SQLite, with no HTTP.
import assert from "node:assert/strict";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { concurrently, inTurn, peerRow, sized, timed } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

const count = sized(10_000);

async function inbox({ store }) {
  const all = deliveries(count);
  const inbox = await readyInbox(store);
  const cost = await timed(count, () => deliver(inbox, all));
  assert.equal((await inbox.status()).pending, count);
  return cost;
}

async function insert({ db, value }) {
  const all = deliveries(count);
  db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    CREATE TABLE events (id TEXT PRIMARY KEY, body BLOB NOT NULL)`);
  const statement = db.prepare("INSERT INTO events VALUES (?, ?) ON CONFLICT DO NOTHING");
  const cost = await timed(count, () =>
    concurrently(64, count, (at) => statement.run(all[at].headers["finchnode-event-id"], all[at].body)),
  );
  assert.equal(await value("SELECT count(*) FROM events"), count);
  return cost;
}

export default async function () {
  const sides = { ours: () => withStore("SQLite", inbox), theirs: () => withStore("SQLite", insert) };
  return [
    peerRow({
      label: "Acknowledgements on SQLite, 64 callers",
      peer: "One durable `INSERT` per event",
      ...(await inTurn("acknowledge-sqlite", sides)),
      atLeast: 2,
      settings:
        "SQLite: better-sqlite3, WAL and `synchronous = FULL` on both sides. Ours also verifies and parses each event; the prepared `INSERT` does neither.",
    }),
  ];
}
