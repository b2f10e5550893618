import type { HooksError } from "../errors/hooks-error";
import { Attempt, type Outcome } from "../idempotency/attempt";
import type { WebhookEvent } from "../verify/webhooks";
import type { AnyHandler, BatchDelivery } from "./handlers";
import type { LeasedEvent } from "./leased-event";
import type { DeletionRequest } from "./purge";
import type { Queue } from "./queue";

/** Counts a worker's events, and waits for what is being stored about them. */
export interface Ledger {
  handled(count: number): void;
  failed(count: number): void;
  track(storing: Promise<unknown>): void;
}

/**
 * What one handler is busy with: an event, or a batch. A batch that fails is split, and its halves are tried in
 * order under the same leases, until whatever fails is alone.
 */
export class Job<Event extends WebhookEvent, Tx> {
  readonly #queue: Queue<Event, Tx>;
  readonly #handler: AnyHandler<Event, Tx>;
  readonly #ledger: Ledger;
  #attempt: Attempt<Tx, unknown> | undefined;
  #state: "running" | "stopping" | "aborted" = "running";

  constructor(queue: Queue<Event, Tx>, handler: AnyHandler<Event, Tx>, ledger: Ledger) {
    this.#queue = queue;
    this.#handler = handler;
    this.#ledger = ledger;
  }

  /** Calls the handler no more, once it has returned. */
  stop(): void {
    if (this.#state === "running") this.#state = "stopping";
  }

  abort(error: HooksError): void {
    this.#state = "aborted";
    this.#attempt?.abort(error);
  }

  /** Resolves when the handler is done with the events, to whether a failure was reported. It never rejects. */
  async run(events: readonly LeasedEvent<Event>[]): Promise<boolean> {
    const outcome = await this.#attemptOn(events);
    if (outcome.failed && !outcome.committed && events.length > 1)
      return this.#narrowDown(events, outcome.error);
    const ledger = this.#ledger;
    const lone = events.length === 1 ? events[0] : undefined;
    if (outcome.failed) this.#queue.report(outcome.error, { kind: "handler", ...lone?.identity });
    if (outcome.committed) {
      ledger.handled(events.length);
      if (this.#queue.audience) for (const event of events) event.tellHandled();
    } else if (lone && outcome.failed) {
      ledger.failed(1);
      ledger.track(lone.fail(outcome.error));
    } else {
      for (const event of events) {
        ledger.track(event.complete().then((stored) => (stored ? ledger.handled(1) : ledger.failed(1))));
      }
    }
    return outcome.failed;
  }

  async #narrowDown(events: readonly LeasedEvent<Event>[], error: unknown): Promise<true> {
    let isExplained = false;
    if (this.#state === "running") {
      const middle = Math.ceil(events.length / 2);
      for (const half of [events.slice(0, middle), events.slice(middle)]) {
        if (this.#state !== "running") for (const event of half) this.#ledger.track(event.handBack());
        else if (await this.run(half)) isExplained = true;
      }
    } else if (this.#state === "stopping") {
      for (const event of events) this.#ledger.track(event.handBack());
    } else {
      // Handed back, a batch with an event that hangs would outlast every drain and never be narrowed down.
      this.#ledger.failed(events.length);
      for (const event of events) this.#ledger.track(event.lapse());
    }
    if (!isExplained) this.#queue.report(error, { kind: "handler" });
    return true;
  }

  #attemptOn(events: readonly LeasedEvent<Event>[]): Promise<Outcome<unknown>> {
    const { name, limits, report, audience, webhooks, deletionRequests } = this.#queue;
    const requests: DeletionRequest[] = [];
    const leases = events.map(({ lease }) => lease);
    this.#attempt = new Attempt<Tx, unknown>(leases, limits, report, (attempt) => {
      const deliveries = events.map((leased) => {
        const delivery = leased.read();
        if (webhooks.survivesPurge(delivery.event))
          requests.push({ taken: leased.taken, scope: delivery.scope });
        return delivery;
      });
      for (const request of requests) deletionRequests.add(request);
      if (audience === undefined) return this.#call(deliveries, attempt);
      const work = { type: "work" as const, name, events: events.map((event) => event.describe()) };
      return audience.wrap(work, () => this.#call(deliveries, attempt), attempt.outcome);
    });
    return this.#attempt.outcome.then((outcome) => {
      for (const request of requests) deletionRequests.delete(request);
      return outcome;
    });
  }

  #call(deliveries: BatchDelivery<Event>[], attempt: Attempt<Tx, unknown>): unknown {
    if (typeof this.#handler !== "function") return this.#handler.handle(deliveries, attempt.context({}));
    const { event, scope, attempt: number, receivedAt } = deliveries[0] as BatchDelivery<Event>;
    return this.#handler(event, attempt.context({ scope, attempt: number, receivedAt }));
  }
}
