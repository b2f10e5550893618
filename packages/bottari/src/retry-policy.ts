/**
 * Bottari's retry rules as frozen data, and the questions that they answer. It loads nothing else.
 *
 * @example
 * ```ts
 * import { afterAttempt, bottariRetryPolicy } from "@hooks/bottari/retry-policy";
 *
 * afterAttempt(bottariRetryPolicy, { attempt: 8, status: 503 }); // { outcome: "dropped" }
 * ```
 *
 * @module
 */
import { defineRetryPolicy, type RetryPolicy } from "@hooks/core/retry-policy";

export { afterAttempt, afterOutage, isLastAttempt, nextAttemptAt } from "@hooks/core/retry-policy";

/** A condition that Bottari checks right before each send. The last applies only to `comment.*` events. */
export type BottariSendCheck =
  "subscription_on" | "integration_exists" | "database_connected" | "document_readable" | "read_comments_on";

/** What Bottari documents about retries. It publishes no individual waits, so there is no `delaysMs`. */
export interface BottariRetryPolicy extends Omit<RetryPolicy, "delaysMs"> {
  /** Bottari says "about" 24 hours. */
  readonly windowIsApproximate: true;
  /** Each wait is longer than the one before. */
  readonly delaysIncrease: true;
  /** Resolving the endpoint's address counts against `timeoutMs`. */
  readonly timeoutIncludesDns: true;
  /** A 3xx is a failure. */
  readonly followsRedirects: false;
  /** Only the status of an answer matters. */
  readonly usesResponseBody: false;
  /** How one event's requests relate. */
  readonly duplicates: {
    /** The field that stays the same. */
    readonly key: "id";
    /** The field that counts up. */
    readonly attemptField: "attempt_number";
    /** Each attempt has another body, and so another signature. */
    readonly signatureChanges: true;
    /** An event can come again after a 2xx. */
    readonly possibleAfterSuccess: true;
  };
  /** If one of these fails, the event is dropped, however many attempts it has left. */
  readonly checksBeforeSending: readonly BottariSendCheck[];
  /** What the integration's page shows of failures. */
  readonly failureReport: {
    /** Its label. It gives a count and the time of the last failure. */
    readonly label: string;
    /** The count is of attempts, not events. */
    readonly counts: "attempts";
    /** A retry that succeeds does not lower it. */
    readonly fallsOnSuccess: false;
    /** Failed events are not listed. */
    readonly listsEvents: false;
  };
  /** How many failed events can be sent again. */
  readonly replayableDeliveries: 0;
  /** What a pause does. Bottari does not say how many failures cause one. */
  readonly pause: {
    /** What the app shows. */
    readonly notice: string;
    /** Events that were waiting are dropped. */
    readonly dropsWaitingEvents: true;
    /** Changes made during the pause are never sent. */
    readonly sendsMissedChanges: false;
    /** A person selects Resume. */
    readonly resume: "manual";
  };
  /** What Bottari says about recovering missed changes with a query. */
  readonly catchUp: {
    /** `last_edited_time` is truncated to this. */
    readonly timePrecisionMs: number;
    /** How far before the last processed time to start. */
    readonly overlapMs: number;
    /** Trashed rows need a query of their own. */
    readonly trashIsSeparate: true;
  };
}

/** Bottari's documented retry rules. */
export const bottariRetryPolicy: BottariRetryPolicy = defineRetryPolicy<BottariRetryPolicy>({
  maxAttempts: 8,
  timeoutMs: 15_000,
  timeoutIncludesDns: true,
  windowMs: 86_400_000,
  windowIsApproximate: true,
  delaysIncrease: true,
  successStatuses: { min: 200, max: 299 },
  followsRedirects: false,
  usesResponseBody: false,
  deadLetterStatuses: [],
  afterLastAttempt: "dropped",
  duplicates: {
    key: "id",
    attemptField: "attempt_number",
    signatureChanges: true,
    possibleAfterSuccess: true,
  },
  checksBeforeSending: [
    "subscription_on",
    "integration_exists",
    "database_connected",
    "document_readable",
    "read_comments_on",
  ],
  failureReport: {
    label: "Failed deliveries",
    counts: "attempts",
    fallsOnSuccess: false,
    listsEvents: false,
  },
  replayableDeliveries: 0,
  pausesOnFailures: true,
  pause: {
    notice: "Paused because the receiver kept failing",
    dropsWaitingEvents: true,
    sendsMissedChanges: false,
    resume: "manual",
  },
  catchUp: { timePrecisionMs: 60_000, overlapMs: 60_000, trashIsSeparate: true },
});
