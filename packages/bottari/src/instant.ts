const ISO_8601 = /^\d{4}-\d\d-\d\d(T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?$/;

/** How far a zone's clocks are ahead of UTC at a moment. */
function offsetMs(timeZone: string, time: number): number {
  const name = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" }).format(time);
  const offset = /[+-]\d\d:\d\d/.exec(name)?.[0] ?? "Z";
  return -Date.parse(`1970-01-01T00:00${offset}`);
}

/** `Date` would turn 30 February into a day in March. */
function isDay(day: string): boolean {
  return new Date(day).toISOString().startsWith(day);
}

/**
 * The moment that a cell names, whatever this machine's zone. A day is its midnight in UTC, and a time with
 * no offset is read in `timeZone`. Throws `RangeError` for a date or a zone that does not exist.
 */
export function instantOf(text: string, timeZone?: string | null): Date {
  const [matched, time, offset] = ISO_8601.exec(text) ?? [];
  const isWallTime = time !== undefined && offset === undefined;
  const parsed = matched ? Date.parse(isWallTime ? `${text}Z` : text) : Number.NaN;
  if (Number.isNaN(parsed) || !isDay(text.slice(0, 10))) throw new RangeError("Not a date in ISO 8601.");
  if (!isWallTime || !timeZone) return new Date(parsed);
  // The offset depends on the moment, so the first guess may be on the wrong side of a change of the clocks.
  const guess = parsed - offsetMs(timeZone, parsed);
  return new Date(parsed - offsetMs(timeZone, guess));
}
