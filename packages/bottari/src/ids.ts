/** One spelling for each id. People copy UUIDs with and without dashes, and in either case. */
export function canonicalId(id: string): string {
  const trimmed = id.trim();
  const digits = trimmed.replaceAll("-", "");
  return /^[\da-f]{32}$/i.test(digits) ? digits.toLowerCase() : trimmed;
}
