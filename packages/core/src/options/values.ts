import { HooksError, type HooksErrorCode } from "../errors/hooks-error";

/** A timer set for longer than this fires at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Throws `invalid_option` with the message unless the condition holds. */
export function assertOption(condition: unknown, message: string): asserts condition {
  if (!condition) throw new HooksError("invalid_option", message);
}

/** Returns a whole-number option, or throws `invalid_option` naming it and its range. */
export function wholeNumber(name: string, value: number, min = 1, max = MAX_TIMER_MS): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  const given = typeof value === "number" ? value : `of type ${typeof value}`;
  throw new HooksError(
    "invalid_option",
    `\`${name}\` must be a whole number from ${min} to ${max}; it is ${given}.`,
  );
}

/** Returns a text option, or throws `invalid_option` if it is not a string with something in it. */
export function nonBlank(name: string, value: string | undefined): string {
  if (typeof value === "string" && value.trim() !== "") return value;
  throw new HooksError("invalid_option", `\`${name}\` must be a string that is not blank.`);
}

/** Trims a secret or token as pasted into an environment file. No message repeats the value. */
export function cleanCredential(
  label: string,
  value: unknown,
  code: HooksErrorCode,
  status?: number,
): string {
  const text = typeof value === "string" ? value.trim() : "";
  const refuse = (problem: string): HooksError => new HooksError(code, `${label} ${problem}`, { status });
  // A template literal turns an unset variable into a word that anyone could sign with.
  if (text === "" || text === "undefined" || text === "null") {
    throw refuse("is unset, blank or not a string. Check the environment variable that holds it.");
  }
  if (/^["'`“‘].*["'`”’]$/s.test(text)) throw refuse("is wrapped in quotes. Remove them where it is set.");
  return text;
}
