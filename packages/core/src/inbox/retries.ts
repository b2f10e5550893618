import { errorLabel, propertyOf } from "../errors/hooks-error";
import { isPermanent } from "../errors/permanent";
import type { Report } from "../errors/report";
import { assertOption, MAX_TIMER_MS, wholeNumber } from "../options/values";
import type { TakenEvent } from "../store/contract";
import { doubling, withJitter } from "../time/clock";
import { refusePromise } from "../verify/synchronous";

const MAX_ERROR_LENGTH = 2000;
const MOST_DEFAULT_ATTEMPTS = 10_000;

/** JSON, which escapes what a database's text cannot hold. */
export function storedError(error: unknown): string {
  const message: unknown = typeof error === "string" ? error : propertyOf(error, "message");
  const text = `${errorLabel(error)}${typeof message === "string" ? `: ${message}` : ""}`;
  return JSON.stringify(text.slice(0, MAX_ERROR_LENGTH));
}

/** How an inbox retries. */
export interface RetryOptions {
  /** Attempts before a dead letter. Default: enough to keep trying for as long as the provider would. */
  maxAttempts?: number;
  /** The wait after a failed attempt, before jitter. Default: one second, doubling up to an hour. */
  backoffMs?: (attempt: number) => number;
}

const defaultBackoffMs = (attempt: number): number => doubling(attempt, 1000, 3_600_000);

/** A lease that really lapsed spent an attempt. The lapse that marks an event of a failed batch did not. */
const crashesOf = ({ attempts, lapses }: TakenEvent): number => Math.min(lapses, attempts - 1);

export class Retries {
  readonly #backoffMs: (attempt: number) => number;
  readonly #maxAttempts: number;

  constructor(options: RetryOptions, windowMs: number, report: Report) {
    const { backoffMs = defaultBackoffMs } = options;
    assertOption(typeof backoffMs === "function", "`backoffMs` must be a function that gives a wait.");
    this.#backoffMs = (attempt) => {
      try {
        const waitMs = refusePromise("backoffMs", backoffMs(attempt));
        assertOption(waitMs >= 0, "`backoffMs` must give a wait in milliseconds, of zero or more.");
        return Math.min(waitMs, MAX_TIMER_MS);
      } catch (error) {
        report(error, { kind: "handler" });
        return defaultBackoffMs(attempt);
      }
    };
    this.#maxAttempts = wholeNumber("maxAttempts", options.maxAttempts ?? this.#attemptsCovering(windowMs));
  }

  #attemptsCovering(windowMs: number): number {
    let attempts = 1;
    for (let totalMs = 0; totalMs < windowMs && attempts < MOST_DEFAULT_ATTEMPTS; attempts++) {
      totalMs += this.#backoffMs(attempts);
    }
    return attempts;
  }

  /** The wait before the next attempt, or `undefined` for a dead letter. */
  delayAfter({ attempts }: TakenEvent, error: unknown): number | undefined {
    if (attempts >= this.#maxAttempts || isPermanent(error)) return undefined;
    return withJitter(this.#backoffMs(attempts));
  }

  /** It may be what kills its process. Running it alone keeps the blame off its neighbours. */
  isSuspect(event: TakenEvent): boolean {
    const crashes = crashesOf(event);
    return crashes >= 2 || (crashes === 1 && event.attempts >= this.#maxAttempts);
  }

  /** Its last attempt lapsed, and it ran that one alone. */
  isSpent(event: TakenEvent): boolean {
    return crashesOf(event) >= 2 && event.attempts > this.#maxAttempts;
  }
}
