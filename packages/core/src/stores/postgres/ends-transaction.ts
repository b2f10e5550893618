/** White space and comments. */
const GAP = String.raw`(?:\s|--[^\n]*(?:\n|$)|/\*(?:[^*]|\*(?!/))*\*/)`;
const NOISE = String.raw`(?:\s+(?:work|transaction))?`;
const ALONE = new RegExp(`^${GAP}*(?:commit|rollback|abort|end)${NOISE}(?:;|${GAP})*$`, "i");
/** With no comment after it, it cannot be within a quoted value. */
const LAST = new RegExp(String.raw`;\s*(?:commit|rollback|abort)${NOISE}[\s;]*$`, "i");

/**
 * Whether a callback's SQL commits or rolls back. The server would undo the callback's writes so far, but each later
 * one would commit by itself.
 */
export function endsTransaction(text: string): boolean {
  return ALONE.test(text) || LAST.test(text);
}
