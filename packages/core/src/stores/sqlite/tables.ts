import { assertReadable } from "../../store/errors";
import { EXPIRING, OPEN, SET_ASIDE } from "../sql-events";
import type { SqliteDriver } from "./driver";

// `waiting` is pending behind a running event with the same order key. `due_at` is the end of the lease,
// the next attempt, or the expiry of a completed id.
const CREATE = `
CREATE TABLE hooks_claims (
  key TEXT NOT NULL PRIMARY KEY,
  status TEXT NOT NULL,
  due_at INTEGER NOT NULL,
  token TEXT,
  queue TEXT,
  order_key TEXT,
  received_at INTEGER,
  attempts INTEGER NOT NULL DEFAULT 0,
  lapses INTEGER NOT NULL DEFAULT 0,
  error TEXT,
  body BLOB
);
CREATE INDEX hooks_claims_open ON hooks_claims (queue, due_at) WHERE ${OPEN};
CREATE INDEX hooks_claims_set_aside ON hooks_claims (queue, key) WHERE ${SET_ASIDE};
CREATE INDEX hooks_claims_expiring ON hooks_claims (due_at) WHERE ${EXPIRING};
CREATE INDEX hooks_claims_line ON hooks_claims (order_key, status, received_at) WHERE order_key IS NOT NULL;
CREATE TABLE hooks_state (key TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;`;

// No row is rewritten, and the index costs one read of the table. Its cheap condition comes first, for each insert tests it.
const ADD_TENANTS_AND_TRACES = `
ALTER TABLE hooks_claims ADD tenant TEXT;
ALTER TABLE hooks_claims ADD trace TEXT;
CREATE INDEX hooks_claims_tenant ON hooks_claims (queue, tenant, due_at) WHERE tenant IS NOT NULL AND ${OPEN};`;

/** Each takes the tables to the next version, and must leave them usable by the release before. */
const TABLE_MIGRATIONS = [CREATE, ADD_TENANTS_AND_TRACES];

/** Raise it with any change to `ROUTINES`. */
const ROUTINES_VERSION = 1;
const ROUTINES = `
DROP TRIGGER IF EXISTS hooks_claims_next_in_line;
CREATE TRIGGER hooks_claims_next_in_line AFTER UPDATE OF status ON hooks_claims
WHEN old.order_key IS NOT NULL AND old.status IN ('running', 'pending')
  AND new.status NOT IN (old.status, 'running', 'waiting')
BEGIN
  UPDATE hooks_claims SET status = 'pending', due_at = received_at WHERE rowid = (
    SELECT rowid FROM hooks_claims WHERE order_key = old.order_key AND status = 'waiting'
    ORDER BY received_at LIMIT 1
  );
END;`;

/** The row of `hooks_format`. `version` is the oldest version of the tables that a release may be written for. */
interface Versions {
  version: number;
  tables: number;
  routines: number;
}

function readVersions(db: SqliteDriver<unknown>): Versions {
  if (db.all("SELECT 1 FROM sqlite_master WHERE name = 'hooks_format'").length === 0) {
    return { version: 1, tables: 0, routines: 0 };
  }
  db.run("INSERT INTO hooks_format (version) SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM hooks_format)");
  const { version, tables = 1, routines = 1 } = db.all("SELECT * FROM hooks_format")[0] as Versions;
  return { version: Number(version), tables: Number(tables), routines: Number(routines) };
}

/** Brings the tables up to this release, within a transaction. Newer ones are used as they are, if they allow it. */
export function migrate(db: SqliteDriver<unknown>): void {
  const { version, tables, routines } = readVersions(db);
  assertReadable("The SQLite store", version, TABLE_MIGRATIONS.length);
  if (tables >= TABLE_MIGRATIONS.length && routines >= ROUTINES_VERSION) return;
  for (const migration of TABLE_MIGRATIONS.slice(tables)) db.script(migration);
  if (routines < ROUTINES_VERSION) db.script(ROUTINES);
  // A version is its column's default, so that it survives a restore of the schema without its rows.
  db.script(`DROP TABLE IF EXISTS hooks_format;
    CREATE TABLE hooks_format (
      version INTEGER NOT NULL,
      tables INTEGER NOT NULL DEFAULT ${Math.max(tables, TABLE_MIGRATIONS.length)},
      routines INTEGER NOT NULL DEFAULT ${Math.max(routines, ROUTINES_VERSION)}
    );
    INSERT INTO hooks_format (version) VALUES (${version});`);
}
