import type { HttpAnswer } from "../platform/platform";

function seconds(value: string | undefined): number | undefined {
  return value !== undefined && /^\s*\d+(\.\d+)?\s*$/.test(value) ? Number(value) : undefined;
}

/** Keeps an absurd header within what a `Date` can hold. */
const LONGEST_WAIT_MS = 1e14;

/** An absurd `Retry-After` must not stop a client or a mirror for weeks. */
export const LONGEST_HOLD_MS = 86_400_000;

/** How long `Retry-After` asks to wait. A date is measured on the provider's clock where it gives one. */
export function retryAfterMs(answer: HttpAnswer, now: number): number | undefined {
  const value = answer.header("retry-after");
  if (value === undefined) return undefined;
  const asSeconds = seconds(value);
  if (asSeconds !== undefined) return Math.min(asSeconds * 1000, LONGEST_WAIT_MS);
  const until = /[a-z]/i.test(value) ? Date.parse(value) : Number.NaN;
  if (Number.isNaN(until)) return undefined;
  return Math.max(0, until - (Date.parse(answer.header("date") ?? "") || now));
}

/** The request budget of one client, as its provider's headers state it. With no headers it is endless. */
export class Pacer {
  #remaining = Number.POSITIVE_INFINITY;
  #resetAt = 0;
  #heldUntil = 0;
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
  settle(answer: HttpAnswer | undefined, now: number): void {
    this.#inFlight--;
    const remaining = seconds(answer?.header("ratelimit-remaining"));
    const reset = seconds(answer?.header("ratelimit-reset"));
    if (remaining === undefined || reset === undefined) return;
    // Answers overtake each other, so within one window the budget only shrinks.
    const known = now < this.#resetAt ? this.#remaining : Number.POSITIVE_INFINITY;
    this.#remaining = Math.min(known, remaining - this.#inFlight);
    const resetAt = now + Math.min(reset * 1000, LONGEST_WAIT_MS);
    this.#resetAt = now < this.#resetAt ? Math.min(this.#resetAt, resetAt) : resetAt;
  }

  /** Holds every request of this client back, after the provider refused one. */
  holdUntil(time: number): void {
    this.#heldUntil = Math.max(this.#heldUntil, time);
  }
}
