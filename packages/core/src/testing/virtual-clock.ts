import { wholeNumber } from "../options/values";
import type { Clock } from "../time/clock";

/** A clock that moves only when told to. `sleep` moves it and resolves at once. */
export interface VirtualClock extends Clock {
  /** Milliseconds since the Unix epoch. Bound, so that it can be passed as a `now` option. */
  now: () => number;
  /** Moves time forward. To deliver what falls due meanwhile, use a simulator's `advance`. */
  advance(ms: number): void;
}

/** Makes a virtual clock, by default starting at the real time. */
export function virtualClock(start: Date = new Date()): VirtualClock {
  let time = start.getTime();
  return {
    now: () => time,
    advance(ms) {
      time += wholeNumber("ms", Math.ceil(ms), 0, Number.MAX_SAFE_INTEGER);
    },
    async sleep(ms, signal) {
      const until = time + ms;
      // Sleeps that start together overlap, as real ones do.
      await undefined;
      if (!signal?.aborted) time = Math.max(time, Math.ceil(until));
    },
  };
}
