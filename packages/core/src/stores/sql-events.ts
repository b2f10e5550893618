import type { EventEdit, QueueCounts, StoredEvent } from "./contract";

// What the SQLite and PostgreSQL stores have in common: their tables have the same columns.

/** The SET and WHERE of an edit. `due` is the caller's expression for now plus the retention, if any. */
export function editClauses({ action }: EventEdit, due: string): { set: string; where: string } {
  const setAside = "body IS NOT NULL AND status IN ('dead', 'done')";
  if (action === "erase_error") return { set: "error = NULL", where: "body IS NOT NULL" };
  if (action === "replay") {
    const set = `status = 'pending', due_at = ${due}, received_at = ${due}, attempts = 0, lapses = 0, error = NULL`;
    return { set, where: setAside };
  }
  return {
    set: `status = 'done', due_at = ${due}, token = NULL, order_key = NULL, error = NULL, body = NULL`,
    where: action === "discard" ? setAside : "body IS NOT NULL",
  };
}

export type EventRow = Omit<StoredEvent, "status" | "receivedAtMs"> & {
  status: StoredEvent["status"] | "waiting";
  received_ms: number;
};

// Drivers can be set to give numbers as strings or as BigInt.

export function toStoredEvent({
  key,
  body,
  status,
  attempts,
  lapses,
  received_ms,
  error,
}: EventRow): StoredEvent {
  return {
    key,
    body,
    status: status === "waiting" ? "pending" : status,
    attempts: Number(attempts),
    lapses: Number(lapses),
    receivedAtMs: Number(received_ms),
    error,
  };
}

export type CountsRow = Record<"pending" | "due" | "running" | "dead" | "oldest_ms", unknown>;

export function toCounts(rows: CountsRow[]): QueueCounts {
  const { pending, due, running, dead, oldest_ms } = rows[0] as CountsRow;
  return {
    pending: Number(pending),
    due: Number(due),
    running: Number(running),
    dead: Number(dead),
    oldestPendingMs: oldest_ms === null ? null : Number(oldest_ms),
  };
}
