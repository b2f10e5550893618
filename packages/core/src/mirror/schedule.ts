import { doubling, withJitter } from "../clock";
import { HooksError } from "../errors";

/** A mirror's own saved state. Times are milliseconds since the Unix epoch. */
export interface Schedule {
  /** The number of the current or last comparison. */
  comparison: number;
  /** A comparison reads every row, then sweeps out those that it did not see. */
  phase: "idle" | "reading" | "sweeping";
  /** The last row that the sweep has dealt with. */
  sweptTo: string;
  /** The time that the current comparison has taken, over all of its passes. */
  comparingMs: number;
  /** Events cannot bring the next comparison before this. */
  compareNotBefore: number;
  compare: Timer;
  catchUp: Timer;
  lastCompleteAt?: number;
  lastComparedAt?: number;
  lastChangeAt?: number;
  lastError?: { at: number; message: string };
}

export interface Timer {
  dueAt: number;
  failures: number;
}

export function firstSchedule(): Schedule {
  return {
    comparison: 0,
    phase: "idle",
    sweptTo: "",
    comparingMs: 0,
    compareNotBefore: 0,
    compare: { dueAt: 0, failures: 0 },
    catchUp: { dueAt: 0, failures: 0 },
  };
}

/** A provider's absurd `Retry-After` must not stop a mirror for weeks. */
const LONGEST_RETRY_MS = 86_400_000;

export function retryAtOf(error: unknown): number | undefined {
  return error instanceof HooksError ? error.retryAt?.getTime() : undefined;
}

export function afterFailure({ failures }: Timer, error: unknown, now: number, maxMs: number): Timer {
  const askedFor = Math.min(retryAtOf(error) ?? 0, now + LONGEST_RETRY_MS);
  return {
    dueAt: Math.max(now + withJitter(doubling(failures + 1, 1000, maxMs)), askedFor),
    failures: failures + 1,
  };
}

/** However many events hint at one, long comparisons fill about a tenth of the time at most. */
export function restAfterComparison(comparingMs: number): number {
  return 10 * Math.max(0, comparingMs - 1000);
}
