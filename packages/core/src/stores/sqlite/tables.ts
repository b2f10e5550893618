import { assertReadable } from "../../store/errors";
import { EXPIRING, OPEN, SET_ASIDE } from "../sql-events";
import type { SqliteConnection, SqliteDatabase } from "./connection";

const FORMAT_VERSION = 1;

// `waiting` is pending behind a running event with the same order key. `due_at` is the end of the lease,
// the next attempt, or the expiry of a completed id. The body comes last, so that reads seldom cross it.
const SCHEMA = `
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

CREATE TRIGGER hooks_claims_next_in_line AFTER UPDATE OF status ON hooks_claims
WHEN old.order_key IS NOT NULL AND old.status IN ('running', 'pending')
  AND new.status NOT IN (old.status, 'running', 'waiting')
BEGIN
  UPDATE hooks_claims SET status = 'pending', due_at = received_at WHERE rowid = (
    SELECT rowid FROM hooks_claims WHERE order_key = old.order_key AND status = 'waiting'
    ORDER BY received_at LIMIT 1
  );
END;

CREATE TABLE hooks_state (key TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE hooks_format (version INTEGER NOT NULL);
INSERT INTO hooks_format VALUES (${FORMAT_VERSION});
`;

export async function setUpSqlite(db: SqliteDatabase, connection: SqliteConnection): Promise<void> {
  // fullfsync is for macOS, where fsync alone stops at the drive's cache. secure_delete zeroes erased bodies.
  await connection.whenFree(() =>
    db.exec("PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"),
  );
  await connection.write(() => {
    if (connection.all("SELECT 1 FROM sqlite_master WHERE name = 'hooks_format'").length === 0)
      db.exec(SCHEMA);
    const [format] = connection.all<{ version: number }>("SELECT version FROM hooks_format");
    assertReadable("The SQLite store", Number(format?.version), FORMAT_VERSION);
  });
}
