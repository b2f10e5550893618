import { number } from "./measure.mjs";

const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];

export function duration(ms) {
  if (ms < 2 * MINUTE) return `${number(ms / SECOND)} s`;
  if (ms < 2 * HOUR) return `${number(ms / MINUTE)} min`;
  return ms < 48 * HOUR ? `${number(ms / HOUR)} h` : `${number(ms / HOUR / 24)} days`;
}

/** A figure that must not pass a bound. */
export function boundRow(label, per, value, bound, format = number) {
  return { label, per, first: format(value), target: `≤ ${format(bound)}`, met: value <= bound };
}
