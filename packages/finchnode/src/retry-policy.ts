/**
 * FinchNode's retry rules as frozen data, and the questions that they answer. It loads nothing else.
 *
 * @example
 * ```ts
 * import { afterAttempt, afterOutage, finchnodeRetryPolicy } from "@hooks/finchnode/retry-policy";
 *
 * afterAttempt(finchnodeRetryPolicy, { attempt: 1, status: 404 }); // { outcome: "dead_letter" }
 * afterOutage(finchnodeRetryPolicy, { outageMs: 3_600_000 }).mustCatchUp; // false
 * ```
 *
 * @module
 */
import { defineRetryPolicy, type RetryPolicy } from "@hooks/core/retry-policy";

export { afterAttempt, afterOutage, isLastAttempt, nextAttemptAt } from "@hooks/core/retry-policy";

/** The common retry rules, and those that only FinchNode has. */
export interface FinchnodeRetryPolicy extends RetryPolicy {
  /** The wait after each of the first seven failures. */
  readonly delaysMs: readonly number[];
  /** What else makes a dead letter at once, whatever the endpoint would answer. */
  readonly deadLetterConditions: readonly ("unsafe_url" | "application_suspended")[];
  /** The status to answer during a deploy, so that FinchNode retries. */
  readonly deployStatus: number;
  /** An event is stored before it is sent, and can arrive more than once. */
  readonly delivery: "at_least_once";
  /** Whether events arrive in the order in which they happened. */
  readonly ordered: boolean;
  /** The signed field of the body that identifies a duplicate. */
  readonly deduplicateOn: "id";
  /** What FinchNode's console can send again. */
  readonly replay: {
    /** How many of the most recent deliveries it shows. */
    readonly latestDeliveries: number;
    /** The states in which one of those can be replayed. */
    readonly statuses: readonly ("failed" | "dead_letter")[];
  };
}

/** How FinchNode retries: eight attempts over about 41 hours, with five seconds to answer each. */
export const finchnodeRetryPolicy: FinchnodeRetryPolicy = defineRetryPolicy<FinchnodeRetryPolicy>({
  maxAttempts: 8,
  timeoutMs: 5_000,
  windowMs: 148_350_000,
  delaysMs: [30_000, 120_000, 600_000, 3_600_000, 14_400_000, 43_200_000, 86_400_000],
  successStatuses: { min: 200, max: 299 },
  deadLetterStatuses: [404, 410],
  deadLetterConditions: ["unsafe_url", "application_suspended"],
  afterLastAttempt: "dead_letter",
  pausesOnFailures: false,
  deployStatus: 503,
  delivery: "at_least_once",
  ordered: false,
  deduplicateOn: "id",
  replay: { latestDeliveries: 3, statuses: ["failed", "dead_letter"] },
});
