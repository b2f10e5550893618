import { HooksError } from "../errors/hooks-error";
import { summarizeError } from "../errors/redact";
import { type Ending, type Lease, leaseLost } from "../idempotency/lease";
import type { WorkEvent } from "../observe/observer";
import { reportIfUnrecognized } from "../receive/unrecognized";
import type { TakenEvent } from "../store/contract";
import type { WebhookEvent } from "../verify/webhooks";
import type { BatchDelivery } from "./handlers";
import type { PurgeLog } from "./purge-log";
import { identify, type Queue } from "./queue";
import { storedError } from "./retries";

/** One taken event, and the ways in which its lease can end. None of them rejects. */
export class LeasedEvent<Event extends WebhookEvent> {
  readonly taken: TakenEvent;
  readonly lease: Lease;
  /** What this process has purged since the event was asked for. */
  readonly purges: PurgeLog;
  readonly identity: { eventId: string; scope: string | undefined };
  readonly #queue: Queue<Event, unknown>;
  /** Known once the body has been read. */
  #type: string | undefined;

  constructor(queue: Queue<Event, unknown>, taken: TakenEvent, lease: Lease, purges: PurgeLog) {
    this.#queue = queue;
    this.taken = taken;
    this.lease = lease;
    this.purges = purges;
    this.identity = identify(taken.key);
  }

  get isPurged(): boolean {
    return this.purges.has(this.taken.key);
  }

  /** Reads the body afresh for each call of a handler, which may have changed the last copy. */
  read(): BatchDelivery<Event> {
    const { webhooks, report } = this.#queue;
    const { eventId, scope } = this.identity;
    const event = webhooks.readStored(this.taken.body, eventId);
    if (this.#type === undefined) reportIfUnrecognized(report, event, scope);
    this.#type = event.type;
    return { event, scope, attempt: this.taken.attempts, receivedAt: new Date(this.taken.receivedAtMs) };
  }

  /** Gives whether the completion was stored. */
  complete(): Promise<boolean> {
    return this.#end({
      to: "done",
      afterMs: this.#queue.limits.retentionMs,
      keepBody: this.#type === "unrecognized",
    });
  }

  async fail(error: unknown): Promise<void> {
    const afterMs = this.#queue.retries.delayAfter(this.taken, error);
    if (afterMs === undefined) return this.#makeDeadLetter(error);
    if (!(await this.#end({ to: "pending", afterMs, error: storedError(error) }))) return;
    this.#queue.audience?.tell({
      type: "retried",
      ...this.#about(),
      error: summarizeError(error),
      delayMs: afterMs,
    });
  }

  /** It has not failed on its own, so it keeps the attempt and its place in line. */
  handBack({ fromFailedBatch = false } = {}): Promise<unknown> {
    return this.#end({ to: "pending", afterMs: 0, unstarted: true, fromFailedBatch });
  }

  giveUp(): Promise<unknown> {
    const message = "The worker died or stalled each time it ran this event, also when it ran it alone.";
    return this.#makeDeadLetter(new HooksError("lease_lost", message));
  }

  describe(): WorkEvent {
    const { name: _, ...about } = this.#about();
    return { ...about, trace: this.taken.trace };
  }

  tellHandled(): void {
    this.#queue.audience?.tell({
      type: "handled",
      ...this.#about(),
      ageMs: Math.max(0, Math.round(Date.now() - this.taken.receivedAtMs)),
    });
  }

  #about(): { name: string; eventId: string; scope: string | undefined; eventType: string; attempt: number } {
    const { name, webhooks } = this.#queue;
    const { eventId, scope } = this.identity;
    const eventType = this.#type ?? webhooks.readStored(this.taken.body, eventId).type;
    return { name, eventId, scope, eventType, attempt: this.taken.attempts };
  }

  async #makeDeadLetter(cause: unknown): Promise<void> {
    if (!(await this.#end({ to: "dead", afterMs: 0, error: storedError(cause) }))) return;
    this.#queue.audience?.tell({ type: "dead", ...this.#about(), error: summarizeError(cause) });
    const message = `An event is a dead letter after ${this.taken.attempts} attempts. Find it with \`inbox.list()\`, then replay or discard it.`;
    this.#queue.report(new HooksError("dead_letter", message), { kind: "dead_letter", ...this.identity });
  }

  async #end(ending: Ending): Promise<boolean> {
    try {
      if (await this.lease.end(ending)) {
        if (ending.to === "done") this.tellHandled();
        return true;
      }
      if (ending.to === "done") throw leaseLost();
    } catch (error) {
      this.#queue.report(error, { kind: "store", ...this.identity });
    }
    return false;
  }
}
