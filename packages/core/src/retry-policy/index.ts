/**
 * The shape of a provider's retry rules, and the questions that they answer.
 *
 * @example
 * ```ts
 * import { afterAttempt } from "@hooks/core/retry-policy";
 * import { finchnodeRetryPolicy } from "@hooks/finchnode/retry-policy";
 *
 * afterAttempt(finchnodeRetryPolicy, { attempt: 2, status: 503 }); // { outcome: "retry", delayMs: 120000 }
 * ```
 *
 * @module
 */
import { wholeNumber } from "../options/values";

/** How a provider retries a delivery. */
export interface RetryPolicy {
  /** Attempts in all, the first included. */
  readonly maxAttempts: number;
  /** How long the provider waits for an answer. */
  readonly timeoutMs: number;
  /** The time from the first attempt to the last. */
  readonly windowMs: number;
  /** The wait after each failed attempt but the last. Absent where the provider publishes none. */
  readonly delaysMs?: readonly number[];
  /** The statuses that count as success, both ends included. */
  readonly successStatuses: { readonly min: number; readonly max: number };
  /** Statuses that end the retries at once. */
  readonly deadLetterStatuses: readonly number[];
  /** What becomes of an event whose last attempt fails. */
  readonly afterLastAttempt: "dead_letter" | "dropped";
  /** Whether repeated failures can pause the whole subscription. */
  readonly pausesOnFailures: boolean;
}

/** What a provider does next with an event. `delayMs` is `undefined` where it publishes no waits. */
export type AttemptOutcome =
  | { outcome: "delivered" }
  | { outcome: "retry"; delayMs: number | undefined }
  | { outcome: "dead_letter" | "dropped" };

/** Whether the provider's retries alone repair an outage. */
export interface OutageVerdict {
  /** `true` if an event may be gone for good. */
  mustCatchUp: boolean;
  /** The rule that decided. */
  reason: "retries_cover_it" | "window_passed" | "dead_letter_status" | "may_have_paused";
}

/** Freezes a policy, and everything inside it. */
export function defineRetryPolicy<Policy extends RetryPolicy>(policy: Policy): Readonly<Policy> {
  const freeze = (value: unknown): void => {
    if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(freeze);
  };
  freeze(policy);
  return policy;
}

/** Whether no attempt follows this one. Attempts count from 1. */
export function isLastAttempt(policy: RetryPolicy, attempt: number): boolean {
  return wholeNumber("attempt", attempt) >= policy.maxAttempts;
}

/** What the provider does after this answer to this attempt. Use `"no_answer"` for a time-out. */
export function afterAttempt(
  policy: RetryPolicy,
  { attempt, status }: { attempt: number; status: number | "no_answer" },
): AttemptOutcome {
  const last = isLastAttempt(policy, attempt);
  if (status !== "no_answer") {
    wholeNumber("status", status, 100, 999);
    const { min, max } = policy.successStatuses;
    if (status >= min && status <= max) return { outcome: "delivered" };
    if (policy.deadLetterStatuses.includes(status)) return { outcome: "dead_letter" };
  }
  if (last) return { outcome: policy.afterLastAttempt };
  return { outcome: "retry", delayMs: policy.delaysMs?.[attempt - 1] };
}

/** When the next attempt comes: `"never"` after the last, `"unknown"` where no waits are published. */
export function nextAttemptAt(
  policy: RetryPolicy,
  { attempt, failedAt }: { attempt: number; failedAt: Date },
): Date | "never" | "unknown" {
  if (isLastAttempt(policy, attempt)) return "never";
  const delayMs = policy.delaysMs?.[attempt - 1];
  return delayMs === undefined ? "unknown" : new Date(failedAt.getTime() + delayMs);
}

/**
 * Whether to catch up after an outage. `status` is what the endpoint answered meanwhile, if anything.
 * A provider that pauses subscriptions may do so during any outage, however short.
 */
export function afterOutage(
  policy: RetryPolicy,
  { outageMs, status }: { outageMs: number; status?: number },
): OutageVerdict {
  const wholeMs = typeof outageMs === "number" ? Math.ceil(outageMs) : outageMs;
  if (wholeNumber("outageMs", wholeMs, 0, Number.MAX_SAFE_INTEGER) > 0) {
    if (outageMs >= policy.windowMs) return { mustCatchUp: true, reason: "window_passed" };
    if (status !== undefined && policy.deadLetterStatuses.includes(status)) {
      return { mustCatchUp: true, reason: "dead_letter_status" };
    }
    if (policy.pausesOnFailures) return { mustCatchUp: true, reason: "may_have_paused" };
  }
  return { mustCatchUp: false, reason: "retries_cover_it" };
}
