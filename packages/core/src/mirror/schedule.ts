import { HooksError } from "../errors/hooks-error";
import { LONGEST_HOLD_MS } from "../http/pacer";
import { doubling, withJitter } from "../time/clock";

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

export function retryAtOf(error: unknown): number | undefined {
  return error instanceof HooksError ? error.retryAt?.getTime() : undefined;
}

/** Everything that one failure holds back gets the same jitter, so that it returns in one pass. */
export function backOff(error: unknown, now: number, maxMs: number): (timer: Timer) => Timer {
  const askedFor = Math.min(retryAtOf(error) ?? 0, now + LONGEST_HOLD_MS);
  const random = Math.random();
  return ({ failures }) => ({
    dueAt: Math.max(now + withJitter(doubling(failures + 1, 1000, maxMs), random), askedFor),
    failures: failures + 1,
  });
}

/** However many events hint at one, long comparisons fill about a tenth of the time at most. */
export function restAfterComparison(comparingMs: number): number {
  return 10 * Math.max(0, comparingMs - 1000);
}
