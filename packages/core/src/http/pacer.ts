import type { StatedBudget } from "./rate-headers";

/** An absurd `Retry-After` must not stop a client or a mirror for weeks. */
export const LONGEST_HOLD_MS = 86_400_000;

/** The wait for a budget to renew is our own caution. If it ends too soon, the provider answers 429 once. */
export const LONGEST_RESET_MS = 3_600_000;

/** A provider's rate limit, as its answers state it. */
export interface RateLimit {
  /** The requests allowed in one window. */
  limit: number;
  /** The window's length, if the provider states it. */
  windowMs: number | undefined;
}

/** Servers round a reset to whole seconds, so the answers of one window differ by up to this. */
const RESET_ROUNDING_MS = 1000;

/** The time until a budget renews, within what is believable. */
export function renewalMs({ resetMs, windowMs }: StatedBudget): number | undefined {
  return resetMs && Math.min(resetMs, windowMs ?? resetMs, LONGEST_RESET_MS);
}

/** The request budget of one client, as its provider's headers state it. With no headers it is endless. */
export class Pacer {
  /** The latest that an answer stated. */
  stated: RateLimit | undefined;
  #remaining = Number.POSITIVE_INFINITY;
  #resetAt = 0;
  #heldUntil = 0;
  #heldByStatus = 429;
  #inFlight = 0;

  /** Takes one request from the budget and gives 0, or gives the time to wait before asking again. */
  reserve(now: number): number {
    if (now < this.#heldUntil) return this.#heldUntil - now;
    if (now < this.#resetAt && this.#remaining <= 0) return this.#resetAt - now;
    this.#remaining--;
    this.#inFlight++;
    return 0;
  }

  /** Ends a reservation. Requests still in flight may not be counted in the answer yet. */
  settle(budget: StatedBudget | undefined, now: number): void {
    this.#inFlight--;
    if (budget === undefined) return;
    const { limit, windowMs, remaining } = budget;
    if (limit) this.stated = { limit, windowMs };
    const renewsInMs = renewalMs(budget);
    if (remaining === undefined || renewsInMs === undefined) return;
    const resetAt = now + renewsInMs;
    const isLongerBudgetSpent = remaining === 0 && resetAt > this.#resetAt + RESET_ROUNDING_MS;
    const isSameWindow = now < this.#resetAt && !isLongerBudgetSpent;
    // Answers overtake each other, so within one window the budget only shrinks.
    const known = isSameWindow ? this.#remaining : Number.POSITIVE_INFINITY;
    this.#remaining = Math.min(known, remaining - this.#inFlight);
    this.#resetAt = isSameWindow ? Math.min(this.#resetAt, resetAt) : resetAt;
  }

  /** Holds every request of this client back, after the provider refused one with `status`. */
  holdUntil(time: number, status: number): void {
    if (time <= this.#heldUntil) return;
    this.#heldUntil = time;
    this.#heldByStatus = status;
  }

  /** Why `reserve` gives a wait: the status that began the hold, or 429 for a spent budget. */
  statusOfWait(now: number): number {
    return now < this.#heldUntil ? this.#heldByStatus : 429;
  }

  /** Takes the time in `Retry-After`, which outranks the other headers, as the latest at which the budget renews. */
  renewBy(time: number): void {
    this.#resetAt = Math.min(this.#resetAt, time);
  }
}
