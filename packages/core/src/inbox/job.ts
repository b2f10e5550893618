import { HooksError } from "../errors/hooks-error";
import { Attempt } from "../idempotency/attempt";
import { type Ending, type Lease, leaseLost } from "../idempotency/lease";
import type { EndpointSettings, HandlerContext } from "../receive/endpoint";
import { reportIfUnrecognized } from "../receive/unrecognized";
import type { TakenEvent } from "../store/contract";
import { decodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { WebhookEvent, Webhooks } from "../verify/webhooks";
import { type Retries, storedError } from "./retries";

/** What an inbox's handler gets besides the event. */
export interface InboxContext<Tx> extends HandlerContext<Tx> {
  /** Which attempt this is, from 1. */
  readonly attempt: number;
}

/** Handles one stored event. If it throws, the event is tried again later. */
export type InboxHandler<Event, Tx> = (event: Event, context: InboxContext<Tx>) => unknown;

export interface Queue<Event extends WebhookEvent, Tx> extends EndpointSettings {
  /** The queue's name in the store. */
  id: string;
  store: WrappedStore<Tx>;
  webhooks: Webhooks<Event>;
  retries: Retries;
}

export function identify(key: string): { eventId: string; scope: string | undefined } {
  const [, scope, eventId] = decodeKey(key);
  return { eventId: eventId as string, scope: scope || undefined };
}

/** One taken event, from its lease to its next state. */
export class Job<Event extends WebhookEvent, Tx> {
  readonly #queue: Queue<Event, Tx>;
  readonly #taken: TakenEvent;
  readonly #lease: Lease;
  readonly #identity: { eventId: string; scope: string | undefined };
  #attempt: Attempt<Tx, unknown> | undefined;

  constructor(queue: Queue<Event, Tx>, taken: TakenEvent, lease: Lease) {
    this.#queue = queue;
    this.#taken = taken;
    this.#lease = lease;
    this.#identity = identify(taken.key);
  }

  /** Gives whether the event was handled. `onReturn` is called when the handler ends, before that is stored. */
  async run(handler: InboxHandler<Event, Tx>, onReturn: () => void): Promise<boolean> {
    const { webhooks, limits, report, retries } = this.#queue;
    const { eventId, scope } = this.#identity;
    let keepBody = false;
    this.#attempt = new Attempt<Tx, unknown>(this.#lease, limits, report, (attempt) => {
      if (this.#lease.lost) throw leaseLost();
      const event = webhooks.readStored(this.#taken.body, eventId);
      keepBody = event.type === "unrecognized";
      reportIfUnrecognized(report, event, scope);
      return handler(event, attempt.context({ scope, attempt: this.#taken.attempts }));
    });
    const outcome = await this.#attempt.outcome;
    onReturn();
    if (outcome.failed) report(outcome.error, { kind: "handler", eventId, scope });
    if (outcome.committed) return true;
    if (!outcome.failed) return this.#end({ to: "done", afterMs: limits.retentionMs, keepBody });
    const afterMs = retries.delayAfter(this.#taken, outcome.error);
    if (afterMs === undefined) await this.#makeDeadLetter(outcome.error);
    else await this.#end({ to: "pending", afterMs, error: storedError(outcome.error) });
    return false;
  }

  abort(error: HooksError): void {
    this.#attempt?.abort(error);
  }

  async handBack(): Promise<void> {
    await this.#end({ to: "pending", afterMs: 0, unstarted: true });
  }

  giveUp(): Promise<void> {
    const message = "The worker died or stalled each time it ran this event, also when it ran it alone.";
    return this.#makeDeadLetter(new HooksError("lease_lost", message));
  }

  async #makeDeadLetter(cause: unknown): Promise<void> {
    if (!(await this.#end({ to: "dead", afterMs: 0, error: storedError(cause) }))) return;
    const message = `An event is a dead letter after ${this.#taken.attempts} attempts. Find it with \`inbox.list()\`, then replay or discard it.`;
    this.#queue.report(new HooksError("dead_letter", message), { kind: "dead_letter", ...this.#identity });
  }

  async #end(ending: Ending): Promise<boolean> {
    try {
      if (await this.#lease.end(ending)) return true;
      if (ending.to === "done") throw leaseLost();
    } catch (error) {
      this.#queue.report(error, { kind: "store", ...this.#identity });
    }
    return false;
  }
}
