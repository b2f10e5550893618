import type { EventEdit, QueueCounts, StoredEvent, TakenEvent } from "../store/contract";

// What the SQLite and PostgreSQL stores have in common: their tables have the same columns.

// The conditions of the partial indexes. A query must repeat one word for word to use its index, and
// changing one changes both stored formats.
export const OPEN = "queue IS NOT NULL AND status IN ('pending', 'running', 'waiting')";
export const SET_ASIDE = "body IS NOT NULL AND status IN ('dead', 'done')";
export const EXPIRING = "(status = 'done' OR queue IS NULL)";

/** A status as the contract knows it. */
export const STATUS = "CASE status WHEN 'waiting' THEN 'pending' ELSE status END";

/** The SET and WHERE of an edit. The statement supplies `due`: now plus the retention, if any. */
export function editClauses({ action }: EventEdit): { set: string; where: string } {
  if (action === "erase_error") return { set: "error = NULL", where: "body IS NOT NULL" };
  if (action === "replay") {
    const set = "status = 'pending', due_at = due, received_at = due, attempts = 0, lapses = 0, error = NULL";
    return { set, where: SET_ASIDE };
  }
  return {
    set: "status = 'done', due_at = due, token = NULL, order_key = NULL, error = NULL, trace = NULL, body = NULL",
    where: action === "discard" ? SET_ASIDE : "body IS NOT NULL",
  };
}

export interface TakenRow {
  key: string;
  body: Uint8Array | ArrayBuffer;
  attempts: number;
  lapses: number;
  received_ms: number;
  trace: string | null;
}

export interface EventRow extends TakenRow {
  status: StoredEvent["status"] | "waiting";
  error: string | null;
}

// Clients can be set to give numbers as BigInt.

export function toEvent({ key, body, attempts, lapses, received_ms, trace }: TakenRow): TakenEvent {
  return {
    key,
    body: ArrayBuffer.isView(body) ? body : new Uint8Array(body),
    attempts: Number(attempts),
    lapses: Number(lapses),
    receivedAtMs: Number(received_ms),
    trace: trace ?? undefined,
  };
}

export function toStoredEvent(row: EventRow): StoredEvent {
  return { ...toEvent(row), status: row.status === "waiting" ? "pending" : row.status, error: row.error };
}

export type CountsRow = Record<"pending" | "due" | "running" | "dead" | "oldest_ms", unknown>;

export function toCounts({ pending, due, running, dead, oldest_ms }: CountsRow): QueueCounts {
  return {
    pending: Number(pending),
    due: Number(due),
    running: Number(running),
    dead: Number(dead),
    oldestPendingMs: oldest_ms === null ? null : Number(oldest_ms),
  };
}
