import type { Audience } from "../observe/audience";
import { errorLabel, HooksError } from "./hooks-error";
import { redactError, summarizeError } from "./redact";

/** Where an error came from. */
export interface ErrorContext {
  /** What went wrong. With `handler` and `mirror`, the error may be your own, passed on whole. */
  kind: "refused" | "unrecognized" | "handler" | "dead_letter" | "store" | "mirror";
  /** The name of the receiver, inbox or mirror. */
  name: string;
  /** The event's id, once it is verified. */
  eventId?: string | undefined;
  /** The tenant. */
  scope?: string | undefined;
  /** In a mirror group, the `id` of the tenant's source. */
  sourceId?: string | undefined;
}

/**
 * Hears of everything that goes wrong. The default logs each kind of error at most once a minute, and
 * of an error that is not ours only its name, code and stack frames.
 */
export type OnError = (error: unknown, context: ErrorContext) => unknown;

export type Report = (error: unknown, context: Omit<ErrorContext, "name">) => void;

const QUIET_MS = 60_000;
const MAX_KINDS = 100;

/** What may be shown of any error: our own message, or only the name and code of someone else's. */
export function safeSummary(error: unknown): string {
  return error instanceof HooksError ? `${error.code}: ${error.message}` : errorLabel(error);
}

export function throttledLog(): (error: unknown, context: { kind: string; name: string }) => void {
  const kinds = new Map<string, { loggedAt: number; skipped: number }>();
  return (error, { kind, name }) => {
    const key = `${kind} ${kinds.size < MAX_KINDS ? errorLabel(error) : ""}`;
    const last = kinds.get(key);
    if (last && Date.now() - last.loggedAt < QUIET_MS) {
      last.skipped++;
      return;
    }
    kinds.set(key, { loggedAt: Date.now(), skipped: 0 });
    const skipped = last?.skipped ? ` (and ${last.skipped} like it since the last line)` : "";
    const { message, stack } = redactError(error);
    const hint = message === undefined && kind !== "observer" ? " (pass `onError` to see its message)" : "";
    const frames = stack ? `${hint}\n${stack}` : hint;
    console.error(`[hooks] ${JSON.stringify(name)} ${kind}: ${safeSummary(error)}${skipped}${frames}`);
  };
}

/** Wraps `onError` so that its own failure is logged, and breaks nothing. */
export function reporter(name: string, onError?: OnError, audience?: Audience): Report {
  const log = throttledLog();
  return async (error, where) => {
    const context = { ...where, name };
    audience?.tell({ type: "error", ...context, error: summarizeError(error) });
    try {
      await (onError ?? log)(error, context);
    } catch (failure) {
      log(error, context);
      log(failure, { ...context, kind: "handler" });
    }
  };
}
