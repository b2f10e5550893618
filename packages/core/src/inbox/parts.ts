import type { TakenEvent } from "../store/contract";

/** A part is at most this share of its batch, so that four splits find one event among a thousand. */
const LARGEST_SHARE = 1 / 8;

/**
 * Splits a batch that may hold a bad event. The oldest is alone and the parts then double, so a worker that has
 * time for only one call still settles an event, and each drain gets further than the last.
 */
export function splitBatch<Event extends { taken: TakenEvent }>(events: readonly Event[]): Event[][] {
  const rest = events.toSorted((a, b) => a.taken.receivedAtMs - b.taken.receivedAtMs);
  const largest = Math.ceil(events.length * LARGEST_SHARE);
  const parts: Event[][] = [];
  for (let size = 1; rest.length > 0; size = Math.min(size * 2, largest)) parts.push(rest.splice(0, size));
  return parts;
}
