import type { StatedBudget } from "./rate-headers";

/** Takes over a request's waiting on the rate limit, so that a mirror can choose which request goes next. */
export interface RequestGate {
  /** Resolves when one request may be sent, or rejects with the signal's reason. */
  admit(signal: AbortSignal | undefined): Promise<void>;
  /** Ends what `admit` began, with what the answer said if there was one. */
  release(stated?: StatedBudget): void;
  /** The provider wants no request for this long. */
  hold(ms: number): void;
}
