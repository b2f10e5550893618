import { HooksError, type HooksErrorCode } from "../errors/hooks-error";
import { Attempt, type OnMisuse, type Outcome } from "../idempotency/attempt";
import { leaseLost } from "../idempotency/lease";
import type { WebhookEvent } from "../verify/webhooks";
import type { AnyHandler, BatchDelivery } from "./handlers";
import type { LeasedEvent } from "./leased-event";
import { reportMisusedBatch } from "./misused-batch";
import { splitBatch } from "./parts";
import type { DeletionRequest } from "./purge";
import type { Queue } from "./queue";

/** A part that has used this share of its time may be hanging, so the parts behind it go to other handlers. */
const HAND_BACK_AFTER_SHARE = 0.1;

/** Counts a worker's events, and waits for what is being stored about them. */
export interface Ledger {
  handled(count: number): void;
  failed(count: number): void;
  track(storing: Promise<unknown>): void;
}

type Events<Event extends WebhookEvent> = readonly LeasedEvent<Event>[];

const hasCode = (error: unknown, code: HooksErrorCode): boolean =>
  error instanceof HooksError && error.code === code;

/** They are of one take, so with no purge since then, one look serves for all. */
function isAnyPurged<Event extends WebhookEvent>(events: Events<Event>): boolean {
  return events[0]?.purges.isEmpty === false && events.some((event) => event.isPurged);
}

/**
 * What one handler is busy with: an event, or a batch. A batch that fails is split, and its parts are tried in
 * order under the same leases, until whatever fails is alone. Parts that cannot be tried soon go back to the
 * store, which keeps each key's order and marks them, so that their next holder starts with small parts too.
 */
export class Job<Event extends WebhookEvent, Tx> {
  readonly #queue: Queue<Event, Tx>;
  readonly #handler: AnyHandler<Event, Tx>;
  readonly #ledger: Ledger;
  readonly #patienceMs: number;
  /** The parts that wait for their turn, the next one first. */
  readonly #waiting: Events<Event>[] = [];
  #attempt: Attempt<Tx, unknown> | undefined;
  #isStopped = false;

  /** @param timeLimitMs - The longest that a call of the handler can take. */
  constructor(queue: Queue<Event, Tx>, handler: AnyHandler<Event, Tx>, ledger: Ledger, timeLimitMs: number) {
    this.#queue = queue;
    this.#handler = handler;
    this.#ledger = ledger;
    this.#patienceMs = timeLimitMs * HAND_BACK_AFTER_SHARE;
  }

  /** Calls the handler no more, once it has returned. */
  stop(): void {
    this.#isStopped = true;
  }

  abort(error: HooksError): void {
    this.stop();
    this.#attempt?.abort(error);
  }

  /** Resolves when the handler is done with the events. It never rejects. */
  run(events: Events<Event>): Promise<unknown> {
    if (events.length === 1) return this.#runTogether(events);
    if (this.#queue.isBatchingUnsafe) return this.#runInTurn(events.map((event) => [event]));
    const hasFailedBefore = events.some(({ taken }) => taken.attempts > 1 || taken.lapses > 0);
    return hasFailedBefore ? this.#runInTurn(splitBatch(events)) : this.#runTogether(events);
  }

  /** Gives whether a failure was reported. */
  async #runTogether(events: Events<Event>): Promise<boolean> {
    const outcome = await this.#attemptOn(events);
    if (outcome.failed && !outcome.committed) {
      if (hasCode(outcome.error, "lease_lost") && isAnyPurged(events)) return this.#runInTurn([events]);
      if (events.length > 1) return this.#narrowDown(events, outcome.error);
    }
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

  async #narrowDown(events: Events<Event>, error: unknown): Promise<true> {
    // Other errors are left for the culprit to report, but finding one that hangs takes minutes.
    const isTimeout = hasCode(error, "handler_timeout");
    if (isTimeout) this.#queue.report(error, { kind: "handler" });
    // Renewing shows which of them are gone, as after a purge by another process.
    if (hasCode(error, "lease_lost")) await Promise.all(events.map(({ lease }) => lease.renew()));
    const isExplained = await this.#runInTurn(splitBatch(events));
    if (!isTimeout && !isExplained) this.#queue.report(error, { kind: "handler" });
    return true;
  }

  /** Runs the parts ahead of those that wait already, and gives whether a failure was reported. */
  async #runInTurn(parts: Events<Event>[]): Promise<boolean> {
    const behind = this.#waiting.length;
    this.#waiting.unshift(...parts);
    let isReported = false;
    while (this.#waiting.length > behind && !this.#isStopped) {
      const part = this.#withoutLost(this.#waiting.shift() as Events<Event>);
      if (part.length === 0) continue;
      const timer = setTimeout(() => this.#handBackWaiting(), this.#patienceMs);
      if (await this.#runTogether(part)) isReported = true;
      clearTimeout(timer);
    }
    if (this.#isStopped) this.#handBackWaiting();
    return isReported;
  }

  #withoutLost(events: Events<Event>): Events<Event> {
    const held: LeasedEvent<Event>[] = [];
    for (const event of events) {
      if (event.isPurged || event.lease.lost) this.#ledger.track(event.handBack({ fromFailedBatch: true }));
      else held.push(event);
    }
    return held;
  }

  #handBackWaiting(): void {
    for (const event of this.#waiting.splice(0).flat())
      this.#ledger.track(event.handBack({ fromFailedBatch: true }));
  }

  #attemptOn(events: Events<Event>): Promise<Outcome<unknown>> {
    const { name, limits, report, audience, webhooks, deletionRequests } = this.#queue;
    const requests: DeletionRequest[] = [];
    const leases = events.map(({ lease }) => lease);
    const onMisuse: OnMisuse = (error, outcome) =>
      events.length === 1
        ? report(error, { kind: "handler" })
        : reportMisusedBatch(this.#queue, events, outcome);
    this.#attempt = new Attempt<Tx, unknown>(leases, limits, onMisuse, (attempt) => {
      const deliveries = events.map((leased) => {
        const delivery = leased.read();
        if (webhooks.survivesPurge(delivery.event))
          requests.push({ taken: leased.taken, scope: delivery.scope });
        return delivery;
      });
      for (const request of requests) deletionRequests.add(request);
      const call = (): unknown => {
        // At the last moment, since an attempt or an observer may have waited.
        if (isAnyPurged(events)) throw leaseLost();
        return this.#call(deliveries, attempt);
      };
      if (audience === undefined) return call();
      const work = { type: "work" as const, name, events: events.map((event) => event.describe()) };
      return audience.wrap(work, call, attempt.outcome);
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
