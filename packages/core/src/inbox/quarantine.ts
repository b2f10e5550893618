import { sleep } from "../time/clock";
import type { WebhookEvent } from "../verify/webhooks";
import type { HandlerPool } from "./handler-pool";
import type { LeasedEvent } from "./leased-event";

/** Across every worker in this process, since a suspect that kills it would take another suspect along. */
let occupiedUntil = 0;

const TURN_WAIT_MS = 50;

/**
 * Runs an event that may be what kills its process, once the worker's other handlers have ended, which keeps the
 * blame off its neighbours.
 *
 * @param longestMs - After this another may start, in case this one's request was cancelled, as on workerd.
 */
export async function runAlone<Event extends WebhookEvent, Tx>(
  pool: HandlerPool<Event, Tx>,
  suspect: LeasedEvent<Event>,
  untilIdle: () => Promise<void>,
  longestMs: number,
): Promise<void> {
  if (Date.now() < occupiedUntil) {
    pool.track(suspect.handBack());
    return sleep(TURN_WAIT_MS);
  }
  occupiedUntil = Date.now() + longestMs;
  await untilIdle();
  pool.add([[suspect]]);
  pool.startReady();
  await untilIdle();
  occupiedUntil = 0;
}
