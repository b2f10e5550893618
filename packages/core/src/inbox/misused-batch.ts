import { HooksError } from "../errors/hooks-error";
import type { Outcome } from "../idempotency/attempt";
import type { WebhookEvent } from "../verify/webhooks";
import type { LeasedEvent } from "./leased-event";
import type { Queue } from "./queue";

/**
 * For a batch whose handler had a `transaction` refused, most likely because it calls one for each event. If the
 * batch was completed all the same, nothing says which events were written, so they can only be named.
 */
export async function reportMisusedBatch<Event extends WebhookEvent>(
  queue: Queue<Event, unknown>,
  batch: readonly LeasedEvent<Event>[],
  outcome: Promise<Outcome<unknown>>,
): Promise<void> {
  const { committed, failed } = await outcome;
  if (failed && !committed) return;
  queue.isBatchingUnsafe = true;
  const events = batch.map(({ identity }) => ({ id: identity.eventId, scope: identity.scope }));
  const message =
    `A batch's handler called \`transaction\` ${committed ? "twice. The first call" : "after it had returned. Returning"} ` +
    `completed all ${events.length} events and erased their bodies, so the refused writes are lost and will not be retried. ` +
    "Call `transaction` once, await it, and loop inside it. Until a restart, this inbox's batches hold one event each. " +
    `The events: ${events.map(({ id }) => JSON.stringify(id)).join(", ")}.`;
  queue.report(new HooksError("transaction_misused", message, { details: { events } }), { kind: "handler" });
}
