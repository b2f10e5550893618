import { HooksError } from "./errors";

const stem = (name: string): string =>
  name
    .toLowerCase()
    .replace(/ies$/, "y")
    .replace(/_|m?s$/g, "");

/** The same but for case, underscores, a plural or a missing `Ms`; or, in a longer name, one slip of the hand. */
function resembles(given: string, known: string): boolean {
  const [a, b] = [stem(given), stem(known)];
  let [start, end] = [0, 0];
  while (start < a.length && a[start] === b[start]) start++;
  while (end < a.length && a.at(-1 - end) === b.at(-1 - end)) end++;
  const differing = Math.max(a.length, b.length) - start - end;
  const swapped = differing === 2 && a[start] === b[start + 1] && a[start + 1] === b[start];
  return a === b || (b.length >= 5 && (differing <= 1 || swapped));
}

/**
 * Throws `invalid_option` for a near miss of an option's name, such as `baseURL`, which would otherwise
 * leave a default in force. Unrelated keys pass, so that one settings object can serve several calls.
 *
 * @param options - The caller's object.
 * @param names - The names of its options, separated by spaces.
 */
export function refuseTypos(options: object | undefined, names: string): void {
  const known = names.split(" ");
  for (const given in options) {
    const meant = known.includes(given)
      ? undefined
      : known.find((name) => !(name in options) && resembles(given, name));
    if (meant)
      throw new HooksError("invalid_option", `There is no option \`${given}\`. Did you mean \`${meant}\`?`);
  }
}
