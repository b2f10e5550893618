// Measures, by sampling the database, how long events wait while they are due and a worker is idle.
//
// An event is due if its time has come or its lease has lapsed, and no event of its key has a live lease.
// A worker is idle if it has a handler free: the database holds fewer live leases than the workers that
// are up have handlers. A worker is up unless it is killed or frozen, whatever its connections are doing.
import { setTimeout as sleep } from "node:timers/promises";

const SAMPLE_MS = 100;
/** A longer gap means that the database or this process stood still, so nothing is known of that time. */
const LONGEST_GAP_MS = 500;
const HANDLERS_PER_WORKER = 10;

export function watchWaits({ query, claims, now }, workersUp) {
  const openRows = `SELECT key, attempts, order_key, status, due_at <= ${now} AS is_past FROM ${claims}
    WHERE queue IS NOT NULL AND status IN ('pending', 'running', 'waiting')`;
  let waits = new Map();
  let longest = { ms: 0 };
  let isStopped = false;

  function record(rows, elapsedMs) {
    const isLeased = (row) => row.status === "running" && !row.is_past;
    const leased = rows.filter(isLeased);
    const heldKeys = new Set(leased.flatMap((row) => row.order_key ?? []));
    const isDue = (row) => (row.is_past || row.status === "waiting") && !heldKeys.has(row.order_key);
    const idleMs = leased.length < workersUp() * HANDLERS_PER_WORKER ? elapsedMs : 0;
    const next = new Map();
    for (const row of rows.filter(isDue)) {
      const turn = `${row.key} ${row.attempts}`;
      const ms = (waits.get(turn) ?? 0) + idleMs;
      next.set(turn, ms);
      if (ms > longest.ms) longest = { ms, event: `${row.key} (${row.status})` };
    }
    waits = next;
  }

  const watch = {
    /** The events that were unfinished at the last sample. */
    open: 0,
    /** Gives the longest wait since the last call, and counts every wait from nothing again. */
    takeLongest() {
      const taken = longest;
      longest = { ms: 0 };
      waits = new Map();
      return taken;
    },
    stop() {
      isStopped = true;
      return sampling;
    },
  };

  async function sample() {
    for (let lastAt = Date.now(); !isStopped; await sleep(SAMPLE_MS)) {
      // It fails while the database is down, and until the tables exist.
      const rows = await query(openRows).catch(() => undefined);
      if (rows) {
        watch.open = rows.length;
        record(rows, Math.min(Date.now() - lastAt, LONGEST_GAP_MS));
      }
      lastAt = Date.now();
    }
  }
  const sampling = sample();
  return watch;
}
