import {
  ABANDONED_AFTER_MS,
  type ClaimRequest,
  type ClaimResult,
  type EventEdit,
  type NewEvent,
  type Settlement,
  type StateEntry,
  type StateWrite,
} from "../../store/contract";
import { EXPIRING, editClauses } from "../sql-events";
import type { SqliteDriver, SqliteValue } from "./driver";

type Db = SqliteDriver<unknown>;

// Each function runs inside a transaction that its caller opened, so nothing here can race.

export function claim(db: Db, { key, token, leaseMs }: ClaimRequest, now: number): ClaimResult {
  const claimed = db.run(
    `INSERT INTO hooks_claims (key, status, due_at, token) VALUES (?, 'running', ?, ?)
     ON CONFLICT (key) DO UPDATE SET status = 'running', due_at = excluded.due_at, token = excluded.token,
       queue = NULL, order_key = NULL, body = NULL
     WHERE ${EXPIRING} AND due_at <= ?`,
    key,
    now + leaseMs,
    token,
    now,
  );
  if (claimed > 0) return "claimed";
  return db.all("SELECT 1 FROM hooks_claims WHERE key = ? AND status = 'done'", key).length > 0
    ? "done"
    : "busy";
}

export function settle(db: Db, settlement: Settlement, now: number): boolean {
  const { key, token, to, afterMs } = settlement;
  const update = (set: string, ...values: SqliteValue[]): boolean =>
    db.run(`UPDATE hooks_claims SET ${set} WHERE key = ? AND token = ?`, ...values, key, token) > 0;
  if (to === "running") return update("due_at = ?", now + afterMs);
  if (settlement.unstarted) {
    return update(
      "status = 'pending', token = NULL, due_at = received_at, attempts = attempts - 1, lapses = max(lapses, ?)",
      settlement.fromFailedBatch ? 1 : 0,
    );
  }
  if (to !== "done") {
    return update(
      "status = ?, token = NULL, due_at = ?, error = coalesce(?, error), lapses = 0",
      to,
      now + afterMs,
      settlement.error ?? null,
    );
  }
  return settlement.keepBody
    ? update("status = 'done', token = NULL, due_at = ?, error = NULL", now + afterMs)
    : update(
        "status = 'done', token = NULL, due_at = ?, error = NULL, order_key = NULL, trace = NULL, body = NULL",
        now + afterMs,
      );
}

export function prune(db: Db, limit: number, now: number): number {
  return db.run(
    `DELETE FROM hooks_claims WHERE rowid IN (
       SELECT rowid FROM hooks_claims INDEXED BY hooks_claims_expiring
       WHERE ${EXPIRING} AND due_at <= ? AND (status = 'done' OR due_at <= ?) LIMIT ?)`,
    now,
    now - ABANDONED_AFTER_MS,
    limit,
  );
}

export function readState(db: Db, key: string): string | null {
  const [entry] = db.all("SELECT value FROM hooks_state WHERE key = ?", key) as StateEntry[];
  return entry?.value ?? null;
}

export function listState(db: Db, prefix: string, after: string, limit: number): StateEntry[] {
  // One lower bound, or SQLite may scan from the wrong one. A space sorts before, and DEL after, all of a key.
  const from = after < prefix ? prefix : `${after} `;
  const sql = "SELECT key, value FROM hooks_state WHERE key >= ? AND key < ? ORDER BY key LIMIT ?";
  return db.all(sql, from, `${prefix}\x7f`, limit) as StateEntry[];
}

export function writeState(db: Db, writes: readonly StateWrite[]): boolean {
  if (writes.some(({ key, expect }) => expect !== undefined && readState(db, key) !== expect)) return false;
  for (const { key, value } of writes) {
    if (value === null) db.run("DELETE FROM hooks_state WHERE key = ?", key);
    else db.run("INSERT OR REPLACE INTO hooks_state (key, value) VALUES (?, ?)", key, value);
  }
  return true;
}

export function isCompleted(db: Db, key: string, now: number): boolean {
  return (
    db.all("SELECT 1 FROM hooks_claims WHERE key = ? AND status = 'done' AND due_at > ?", key, now).length > 0
  );
}

/** Gives whether the event was stored. */
export function enqueue(
  db: Db,
  { key, queue, body, orderKey, tenant, trace }: NewEvent,
  now: number,
): boolean {
  const values = [now, now, queue, orderKey, body, tenant ?? null, trace ?? null, key];
  // Two statements, since an upsert would pay for the table's trigger at every new event.
  const insert = `INSERT OR IGNORE INTO hooks_claims (status, due_at, received_at, queue, order_key, body, tenant, trace, key)
    VALUES ('pending', ?, ?, ?, ?, ?, ?, ?, ?)`;
  const takeOver = `UPDATE hooks_claims SET due_at = iif(status = 'running', due_at, ?), received_at = ?, queue = ?,
      order_key = iif(status = 'running', NULL, ?), body = ?, tenant = ?, trace = ?, attempts = 0, lapses = 0,
      status = iif(status = 'running', status, 'pending')
    WHERE key = ? AND iif(status = 'done', due_at <= ?, queue IS NULL)`;
  return db.run(insert, ...values) > 0 || db.run(takeOver, ...values, now) > 0;
}

export function editEvent(db: Db, key: string, edit: EventEdit, now: number): boolean {
  const { set, where } = editClauses(edit);
  const due = now + ("retentionMs" in edit ? edit.retentionMs : 0);
  return (
    db.run(`UPDATE hooks_claims SET ${set} FROM (SELECT ? AS due) WHERE key = ? AND ${where}`, due, key) > 0
  );
}
