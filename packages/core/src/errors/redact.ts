import { HooksError, propertyOf, safeProperty } from "./hooks-error";

/** What may be shown of an error, as plain data. */
export interface RedactedError {
  /** Its class, such as `HooksError` or `TypeError`. */
  name: string;
  /** Its `code`, if that is one plain word. */
  code?: string;
  /** Only of a `HooksError`. Another error's message may quote a payload. */
  message?: string;
  /** Of any other error, its stack frames, a line each. */
  stack?: string;
}

function stackFrames(error: unknown): string {
  const [stack, message] = [propertyOf(error, "stack"), propertyOf(error, "message")];
  if (typeof stack !== "string" || typeof message !== "string") return "";
  // The stack repeats the message, and lines of a message can look like frames.
  const frames = stack.replace(message, "").split("\n").slice(1);
  return frames.filter((line) => /^\s+at .*(:\d+\)?|\))$/.test(line)).join("\n");
}

/**
 * Gives what the default `onError` shows of an error, for a logger of your own. Drivers and ORMs quote their
 * parameters in messages, properties and causes, so of an error that is not ours it keeps none of those.
 *
 * @example
 * ```ts
 * import { type OnError, redactError } from "@hooks/core";
 *
 * export const onError: OnError = (error, context) => console.error({ ...context, error: redactError(error) });
 * ```
 */
export function redactError(error: unknown): RedactedError {
  if (error instanceof HooksError) return { name: "HooksError", code: error.code, message: error.message };
  const code = safeProperty(error, "code");
  const stack = stackFrames(error);
  return {
    name: safeProperty(error, "name") ?? `a thrown ${typeof error}`,
    ...(code && { code }),
    ...(stack && { stack }),
  };
}
