import { toText } from "../../encoding/json";
import { refuseUnknownOptions } from "../../options/names";
import {
  ABANDONED_AFTER_MS,
  type EventEdit,
  type Settlement,
  type StateWrite,
  type StoredEvent,
  type TakenEvent,
  type TransactionalStore,
} from "../../store/contract";
import { DueHeap } from "../../time/due-heap";
import { Queues } from "./queues";
import { type HeldBody, next, type Row, type Timeline } from "./rows";
import { SortedText } from "./sorted-text";

/**
 * A store for tests. It has every feature, but keeps nothing across restarts, shares nothing between
 * processes, and cannot roll back the writes of a `transaction`, whose `tx` is `undefined`.
 */
export function memoryStore(
  options: {
    /** The clock for leases, retries and retention. Default: `Date.now`. */
    now?: () => number;
  } = {},
): TransactionalStore<undefined> {
  refuseUnknownOptions("memoryStore", options, { now: true });
  const { now = () => Date.now() } = options;
  const rows = new Map<string, Row>();
  const held = new Set<Row>();
  const queues = new Queues();
  const expiries: Timeline = new DueHeap();
  const state = new SortedText();
  let arrivals = 0;

  function move(row: Row, status: Row["status"], dueAt: number, token?: string): void {
    Object.assign(row, { status, dueAt, token, revision: row.revision + 1 });
    const { event } = row;
    if (status === "done") expiries.push(dueAt, [row, row.revision]);
    else if (event === undefined) expiries.push(dueAt + ABANDONED_AFTER_MS, [row, row.revision]);
    else if (status !== "dead") queues.schedule(row, event);
  }

  function hold(row: Row, event: HeldBody | undefined): void {
    row.event = event;
    if (event) held.add(row);
    else held.delete(row);
  }

  function rowFor(key: string): Row {
    if (!rows.has(key)) rows.set(key, { key, status: "pending", dueAt: 0, revision: 0 });
    return rows.get(key) as Row;
  }

  function settle(settlement: Settlement): boolean {
    const { key, token, to, afterMs, error, keepBody, unstarted, fromFailedBatch } = settlement;
    const row = rows.get(key);
    if (row?.token !== token) return false;
    const { event } = row;
    if (to !== "running") queues.leaveLine(row);
    if (event) {
      event.error = to === "done" ? null : (error ?? event.error);
      if (unstarted) event.attempts--;
      else if (to === "pending" || to === "dead") event.lapses = 0;
      if (fromFailedBatch) event.lapses = Math.max(event.lapses, 1);
      if (to === "done" && !keepBody) hold(row, undefined);
    }
    move(
      row,
      to,
      unstarted && event ? event.receivedAtMs : now() + afterMs,
      to === "running" ? token : undefined,
    );
    return true;
  }

  function edit(row: Row | undefined, change: EventEdit): boolean {
    if (row?.event === undefined) return false;
    if (change.action === "erase_error") {
      row.event.error = null;
    } else if (change.action !== "purge" && row.status !== "dead" && row.status !== "done") {
      return false;
    } else if ("retentionMs" in change) {
      queues.leaveLine(row);
      hold(row, undefined);
      move(row, "done", now() + change.retentionMs);
    } else {
      Object.assign(row.event, {
        attempts: 0,
        lapses: 0,
        error: null,
        receivedAtMs: now(),
        arrival: arrivals++,
      });
      move(row, "pending", now());
    }
    return true;
  }

  function write(writes: readonly StateWrite[]): boolean {
    if (writes.some(({ key, expect }) => expect !== undefined && state.get(key) !== expect)) return false;
    for (const { key, value } of writes) state.set(key, value);
    return true;
  }

  return {
    claim: async (requests) =>
      requests.map(({ key, token, leaseMs }) => {
        const row = rowFor(key);
        if (row.status === "done" && row.dueAt > now()) return "done";
        if (row.status !== "done" && (row.event || row.locked || row.dueAt > now())) return "busy";
        hold(row, undefined);
        move(row, "running", now() + leaseMs, token);
        return "claimed";
      }),
    settle: async (settlements) => settlements.map(settle),
    async prune(limit) {
      for (let pruned = 0; pruned < limit; pruned++) {
        const row = next(expiries, now());
        if (row === undefined) return pruned;
        hold(row, undefined);
        rows.delete(row.key);
      }
      return limit;
    },
    readState: async (keys) => keys.map((key) => state.get(key)),
    listState: async (prefix, after, limit) =>
      state.keys(prefix, after, limit).map((key) => ({ key, value: state.get(key) as string })),
    writeState: async (writes) => write(writes),

    async enqueue(events) {
      const known: string[] = [];
      for (const { key, queue, body, orderKey, tenant = "", trace } of events) {
        const row = rowFor(key);
        if (row.status === "done" ? row.dueAt > now() : row.event) {
          known.push(key);
          continue;
        }
        const claimed = row.status === "running";
        const fresh = { attempts: 0, lapses: 0, error: null, receivedAtMs: now(), arrival: arrivals++ };
        hold(row, {
          queue,
          tenant,
          trace,
          body: new Uint8Array(body),
          orderKey: claimed ? null : orderKey,
          ...fresh,
        });
        move(row, claimed ? "running" : "pending", claimed ? row.dueAt : now(), row.token);
      }
      return known;
    },
    async take(request) {
      const { token, leaseMs } = request;
      const taken: TakenEvent[] = [];
      for (const row of queues.due(request, now())) {
        const event = row.event as HeldBody;
        if (row.locked) {
          move(row, "running", now() + leaseMs, row.token);
          continue;
        }
        event.attempts++;
        if (row.status === "running") event.lapses++;
        move(row, "running", now() + leaseMs, token);
        const { body, attempts, lapses, receivedAtMs, trace } = event;
        taken.push({ key: row.key, body, attempts, lapses, receivedAtMs, trace });
      }
      return taken;
    },
    async findEvents({ queue, key, status, containing, after, limit }) {
      const found: StoredEvent[] = [];
      for (const row of key === undefined ? held : [rows.get(key)]) {
        if (row?.event?.queue !== queue || row.key <= after || (status && row.status !== status)) continue;
        const { body, attempts, lapses, receivedAtMs, trace, error } = row.event;
        if (containing && !toText(body).includes(containing) && !error?.includes(containing)) continue;
        found.push({ key: row.key, status: row.status, body, attempts, lapses, receivedAtMs, trace, error });
      }
      return found.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, limit);
    },
    async isCompleted(key) {
      const row = rows.get(key);
      return row?.status === "done" && row.dueAt > now();
    },
    editEvents: async (keys, change) => keys.filter((key) => edit(rows.get(key), change)).length,
    async countEvents(queue) {
      const counts = { pending: 0, running: 0, dead: 0, due: 0, oldestPendingMs: null as number | null };
      for (const row of held) {
        const { status, event } = row;
        if (event?.queue !== queue || status === "done") continue;
        counts[status]++;
        if (status !== "dead" && row.dueAt <= now() && !queues.isBlocked(row)) counts.due++;
        if (status !== "pending") continue;
        counts.oldestPendingMs = Math.max(counts.oldestPendingMs ?? 0, now() - event.receivedAtMs);
      }
      return counts;
    },
    async transaction({ run, settlements, writes, signal }) {
      signal?.throwIfAborted();
      const areHeld = (): boolean => settlements.every(({ key, token }) => rows.get(key)?.token === token);
      if (!areHeld()) return undefined;
      const claimed = settlements.map(({ key }) => rowFor(key));
      const unlock = (): void => {
        for (const row of claimed) row.locked = false;
      };
      for (const row of claimed) row.locked = true;
      signal?.addEventListener("abort", unlock);
      try {
        const result = await run(undefined);
        return areHeld() && settlements.every(settle) && write(writes) ? { result } : undefined;
      } finally {
        if (!signal?.aborted) unlock();
        signal?.removeEventListener("abort", unlock);
      }
    },
  };
}
