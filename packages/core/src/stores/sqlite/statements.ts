import {
  ABANDONED_AFTER_MS,
  type ClaimRequest,
  type ClaimResult,
  type EventEdit,
  type EventQuery,
  type NewEvent,
  type QueueCounts,
  RECHECK_WAITING_MS,
  type Settlement,
  type StateEntry,
  type StateWrite,
  type StoredEvent,
  type TakenEvent,
  type TakeRequest,
} from "../../store/contract";
import {
  type CountsRow,
  type EventRow,
  EXPIRING,
  editClauses,
  OPEN,
  SET_ASIDE,
  toCounts,
  toStoredEvent,
} from "../sql-events";
import type { SqliteConnection } from "./connection";

// Each function runs inside a transaction that its caller opened, so nothing here can race.

export function claim(db: SqliteConnection, { key, token, leaseMs }: ClaimRequest, now: number): ClaimResult {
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

export function settle(db: SqliteConnection, settlement: Settlement, now: number): boolean {
  const { key, token, to, afterMs } = settlement;
  const update = (set: string, ...values: unknown[]): boolean =>
    db.run(`UPDATE hooks_claims SET ${set} WHERE key = ? AND token = ?`, ...values, key, token) > 0;
  if (to === "running") return update("due_at = ?", now + afterMs);
  if (settlement.unstarted)
    return update("status = 'pending', token = NULL, due_at = received_at, attempts = attempts - 1");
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
        "status = 'done', token = NULL, due_at = ?, error = NULL, order_key = NULL, body = NULL",
        now + afterMs,
      );
}

export function prune(db: SqliteConnection, limit: number, now: number): number {
  return db.run(
    `DELETE FROM hooks_claims WHERE rowid IN (
       SELECT rowid FROM hooks_claims INDEXED BY hooks_claims_expiring
       WHERE ${EXPIRING} AND due_at <= ? AND (status = 'done' OR due_at <= ?) LIMIT ?)`,
    now,
    now - ABANDONED_AFTER_MS,
    limit,
  );
}

export function readState(db: SqliteConnection, key: string): string | null {
  return db.all<{ value: string }>("SELECT value FROM hooks_state WHERE key = ?", key)[0]?.value ?? null;
}

export function listState(db: SqliteConnection, prefix: string, after: string, limit: number): StateEntry[] {
  // One lower bound, or SQLite may scan from the wrong one. A space sorts before, and DEL after, all of a key.
  const from = after < prefix ? prefix : `${after} `;
  const sql = "SELECT key, value FROM hooks_state WHERE key >= ? AND key < ? ORDER BY key LIMIT ?";
  return db.all(sql, from, `${prefix}\x7f`, limit);
}

export function writeState(db: SqliteConnection, writes: readonly StateWrite[]): boolean {
  if (writes.some(({ key, expect }) => expect !== undefined && readState(db, key) !== expect)) return false;
  for (const { key, value } of writes) {
    if (value === null) db.run("DELETE FROM hooks_state WHERE key = ?", key);
    else db.run("INSERT OR REPLACE INTO hooks_state (key, value) VALUES (?, ?)", key, value);
  }
  return true;
}

export function enqueue(db: SqliteConnection, { key, queue, body, orderKey }: NewEvent, now: number): void {
  db.run(
    `INSERT INTO hooks_claims (key, status, due_at, received_at, queue, order_key, body)
     VALUES (?, 'pending', ?, ?, ?, ?, ?)
     ON CONFLICT (key) DO UPDATE SET queue = excluded.queue, body = excluded.body,
       received_at = excluded.received_at, attempts = 0, lapses = 0,
       status = iif(status = 'running', status, 'pending'),
       due_at = iif(status = 'running', due_at, excluded.due_at),
       order_key = iif(status = 'running', NULL, excluded.order_key)
     WHERE iif(status = 'done', due_at <= excluded.due_at, queue IS NULL)`,
    key,
    now,
    now,
    queue,
    orderKey,
    body,
  );
}

const DUE = `FROM hooks_claims INDEXED BY hooks_claims_open WHERE queue = ? AND ${OPEN} AND due_at <= ?`;

export function anyDue(db: SqliteConnection, queue: string, now: number): boolean {
  return db.all(`SELECT 1 ${DUE} LIMIT 1`, queue, now).length > 0;
}

function isKeyRunning(db: SqliteConnection, orderKey: string): boolean {
  return db.all("SELECT 1 FROM hooks_claims WHERE order_key = ? AND status = 'running'", orderKey).length > 0;
}

export function take(
  db: SqliteConnection,
  { queue, token, leaseMs, limit }: TakeRequest,
  now: number,
): TakenEvent[] {
  type Candidate = TakenEvent & { rowid: number; status: string; order_key: string | null };
  const taken: TakenEvent[] = [];
  for (let more = true; more; ) {
    const wanted = limit - taken.length;
    const candidates = db.all<Candidate>(
      `SELECT rowid, key, status, order_key, attempts, lapses, body ${DUE} ORDER BY due_at LIMIT ?`,
      queue,
      now,
      wanted,
    );
    for (const { rowid, key, status, order_key, attempts, lapses, body } of candidates) {
      if (order_key !== null && status !== "running" && isKeyRunning(db, order_key)) {
        // Out of the way together, so that a long line behind one key is walked once and not at every take.
        const wait = "UPDATE hooks_claims SET status = 'waiting', due_at = ? WHERE due_at <= ? AND";
        const recheckAt = now + RECHECK_WAITING_MS;
        if (status === "waiting") db.run(`${wait} rowid = ?`, recheckAt, now, rowid);
        else db.run(`${wait} order_key = ? AND status = 'pending'`, recheckAt, now, order_key);
        continue;
      }
      const event = {
        key,
        body,
        attempts: Number(attempts) + 1,
        lapses: Number(lapses) + Number(status === "running"),
      };
      db.run(
        "UPDATE hooks_claims SET status = 'running', token = ?, due_at = ?, attempts = ?, lapses = ? WHERE rowid = ?",
        token,
        now + leaseMs,
        event.attempts,
        event.lapses,
        rowid,
      );
      taken.push(event);
    }
    more = candidates.length === wanted && taken.length < limit;
  }
  return taken;
}

export function findEvents(db: SqliteConnection, query: EventQuery): StoredEvent[] {
  const { queue, key, status = null, containing = null, after, limit } = query;
  const select = (from: string): string =>
    `SELECT key, status, attempts, lapses, received_at AS received_ms, error, body FROM hooks_claims ${from}
     AND queue = :queue AND key > :after AND status = coalesce(:status, status)
     AND (:containing IS NULL OR instr(CAST(body AS TEXT), :containing) OR instr(error, :containing))`;
  const setAside = select(`INDEXED BY hooks_claims_set_aside WHERE ${SET_ASIDE}`);
  const open = select(`INDEXED BY hooks_claims_open WHERE ${OPEN}`);
  const values = { queue, status, containing, after, limit };
  const rows =
    key === undefined
      ? db.all<EventRow>(`${setAside} ${status ? "" : `UNION ALL ${open}`} ORDER BY key LIMIT :limit`, values)
      : db.all<EventRow>(`${select("WHERE key = :key AND body IS NOT NULL")} LIMIT :limit`, {
          ...values,
          key,
        });
  return rows.map(toStoredEvent);
}

export function editEvent(db: SqliteConnection, key: string, edit: EventEdit, now: number): boolean {
  const { set, where } = editClauses(edit);
  const due = now + ("retentionMs" in edit ? edit.retentionMs : 0);
  return (
    db.run(`UPDATE hooks_claims SET ${set} FROM (SELECT ? AS due) WHERE key = ? AND ${where}`, due, key) > 0
  );
}

export function countEvents(db: SqliteConnection, queue: string, now: number): QueueCounts {
  return toCounts(
    db.all<CountsRow>(
      `SELECT count(*) FILTER (WHERE status <> 'running') AS pending,
         count(*) FILTER (WHERE status = 'running') AS running,
         count(*) FILTER (WHERE due_at <= :now) AS due,
         :now - min(received_at) FILTER (WHERE status <> 'running') AS oldest_ms,
         (SELECT count(*) FROM hooks_claims WHERE queue = :queue AND ${SET_ASIDE} AND status = 'dead') AS dead
       FROM hooks_claims WHERE queue = :queue AND ${OPEN}`,
      { queue, now },
    ),
  );
}
