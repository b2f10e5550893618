// The migration from release 0.1.0 on a large table, while a replica of that release acknowledges.
import assert from "node:assert/strict";
import pg from "pg";
import { delivery } from "../../lib/events.mjs";
import { number, sized } from "../../lib/measure.mjs";
import { current, released } from "../../lib/released.mjs";
import { withStore } from "../../lib/stores.mjs";

/** A tenth of the rows are pending, with bodies. The rest are ids. */
const FILL = {
  PostgreSQL: (rows) => `INSERT INTO hooks.claims (key, status, due_at, received_at, queue, body)
    SELECT 'finchnode//' || md5(n::text) || '/', CASE WHEN n % 10 = 0 THEN 'pending' ELSE 'done' END,
      now() + interval '1 day', now(), 'finchnode', CASE WHEN n % 10 = 0 THEN repeat('x', 200)::bytea END
    FROM generate_series(1, ${rows}) n`,
  SQLite: (rows) => `WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < ${rows})
    INSERT INTO hooks_claims (key, status, due_at, received_at, queue, body)
    SELECT printf('finchnode//%032d/', n), iif(n % 10 = 0, 'pending', 'done'), 9e12, 0, 'finchnode',
      iif(n % 10 = 0, zeroblob(200), NULL) FROM s`,
};

async function longestWait(kind, db, rows) {
  const pool = db.url && new pg.Pool({ connectionString: db.url });
  const old = released.inboxOn(pool ? released.postgresStore(pool) : released.sqliteStore(db.db));
  await old.status();
  await db.value(FILL[kind](rows));
  await db.value(pool ? "VACUUM hooks.claims" : "PRAGMA wal_checkpoint(TRUNCATE)");
  let [longestMs, isUpgraded] = [0, false];
  const upgrading = db.store.readState([]).then(() => {
    isUpgraded = true;
  });
  for (let index = 0; !isUpgraded; index++) {
    const startedAt = performance.now();
    assert.equal((await old.handle(delivery(index))).status, 200);
    longestMs = Math.max(longestMs, performance.now() - startedAt);
  }
  await upgrading;
  assert.ok((await current.inboxOn(db.store).status()).pending > rows / 10);
  await pool?.end();
  return longestMs;
}

export default async function () {
  const sizes = [1000, sized(1_000_000)];
  const results = [];
  for (const kind of Object.keys(FILL)) {
    const waits = [];
    for (const rows of sizes) waits.push(await withStore(kind, (db) => longestWait(kind, db, rows)));
    const [first, second] = waits.map((ms, at) => `${number(ms)} ms (${number(sizes[at])})`);
    const per = "longest acknowledgement meanwhile, in one run (rows)";
    results.push({
      label: `Upgrading ${kind} from 0.1.0`,
      per,
      first,
      second,
      target: "≤ 1 s",
      met: waits[1] <= 1000,
    });
  }
  return results;
}
