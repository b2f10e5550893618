import { HooksError, propertyOf, safeProperty } from "./hooks-error";

/** What an observer is told of an error. It has no message, since even some of ours name a subject. */
export interface ErrorSummary {
  /** Its class, such as `HooksError` or `TypeError`. */
  name: string;
  /** Its `code`, if that is one plain word. */
  code?: string;
  /** Its stack frames, a line each, unless it is a `HooksError`. */
  stack?: string;
}

/** What may be logged of an error, as plain data. */
export interface RedactedError extends ErrorSummary {
  /** Only of a `HooksError`. Another error's message may quote a payload. */
  message?: string;
}

/** A frame ends with a place in a file, or with a word of the engine's. */
const FRAME_END = /(\.[a-z]+:\d+:\d+|node:\S+:\d+:\d+|<anonymous>|\(native|\(index \d+)\)?$/;

/** The stack repeats the message, whose lines can look like frames. So if its end is not known, there are none. */
function stackFrames(error: unknown): string {
  const [stack, message] = [propertyOf(error, "stack"), propertyOf(error, "message")];
  if (typeof stack !== "string" || typeof message !== "string") return "";
  const [name] = stack.split(/[:\n]/, 1);
  const heading = [`${name}: ${message}\n`, `${name}\n`].find((text) => stack.startsWith(text));
  if (heading === undefined) return "";
  const frames: string[] = [];
  for (const line of stack.slice(heading.length).split("\n")) {
    // What follows the frames may be a cause, with its own message.
    if (!/^\s+at /.test(line)) break;
    if (FRAME_END.test(line)) frames.push(line);
  }
  return frames.join("\n");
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
  const summary = summarizeError(error);
  return error instanceof HooksError ? { ...summary, message: error.message } : summary;
}

export function summarizeError(error: unknown): ErrorSummary {
  if (error instanceof HooksError) return { name: "HooksError", code: error.code };
  const code = safeProperty(error, "code");
  const stack = stackFrames(error);
  return {
    name: safeProperty(error, "name") ?? `a thrown ${typeof error}`,
    ...(code && { code }),
    ...(stack && { stack }),
  };
}
