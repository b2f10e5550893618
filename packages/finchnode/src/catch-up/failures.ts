import { HooksError } from "@hooks/core/provider";
import { refusedWith } from "../endpoints";

/** One entry of `details.failures` on a `feeds_failed` or `subject_not_found` error. */
export interface FeedFailure {
  /** Whose records could not be read. Absent for an entry of the user list that has no id. */
  subject?: string;
  /** Absent if the subject's categories could not be found. */
  category?: string;
  /** The code of the error behind it. */
  code: string;
  /** FinchNode's HTTP status. */
  status?: number;
  /** FinchNode's own error code. */
  providerCode?: string;
  /** The cause and the fix. */
  message: string;
}

const NAMED_IN_MESSAGE = 3;

/** Whether an error may concern one feed alone. Any other, such as a rate limit or a bad key, ends the run. */
export function isFeedError(error: unknown): error is HooksError {
  const codes = ["api_error", "api_unreachable", "api_unreadable", "invalid_option"];
  return error instanceof HooksError && codes.includes(error.code) && refusedWith(error) !== 401;
}

export function failureOf(where: Pick<FeedFailure, "subject" | "category">, error: HooksError): FeedFailure {
  const { code, status, message, details } = error;
  const providerCode = details?.providerCode as string | undefined;
  return { subject: where.subject, category: where.category, code, status, providerCode, message };
}

export function feedsFailed(failures: readonly FeedFailure[]): HooksError {
  const named = failures
    .slice(0, NAMED_IN_MESSAGE)
    .map(({ subject, category, message }) => `${JSON.stringify({ subject, category })}: ${message}`);
  const summary =
    `${failures.length} of FinchNode's feeds could not be read; the others are not held up, and nothing was deleted for these. ` +
    `${named.join(" ")} \`details.failures\` lists them all.`;
  const details = { failures };
  if (failures.some(({ status }) => status !== 404))
    return new HooksError("feeds_failed", summary, { details });
  return new HooksError(
    "subject_not_found",
    `${summary} If the key is right and a subject is gone for good, take it out of \`subjects\` and forget it: ` +
      '`catchUp.forget({ subject })`, or `mirror.notify({ type: "forget_subject", subject })`.',
    { status: 404, details },
  );
}
