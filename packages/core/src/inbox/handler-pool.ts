import type { HooksError } from "../errors/hooks-error";
import type { WebhookEvent } from "../verify/webhooks";
import type { AnyHandler } from "./handlers";
import { Job, type Ledger } from "./job";
import type { LeasedEvent } from "./leased-event";
import type { Queue } from "./queue";

/** Jobs that were taken ahead go back to the other workers if they wait this long. */
export const HAND_BACK_AFTER_MS = 250;

export interface PoolLimits {
  concurrency: number;
  /** The longest that a call of the handler can take: its time-out, or a drain's budget. */
  timeLimitMs: number;
}

export interface PoolListener {
  /** A handler has returned, after this long. */
  onReturn(durationMs: number): void;
  /** An event's next state has been stored. */
  onStored(): void;
}

/** Runs jobs in order, so many at a time, and knows when everything about them has been stored. */
export class HandlerPool<Event extends WebhookEvent, Tx> implements Ledger {
  readonly counts = { handled: 0, failed: 0 };
  readonly #queue: Queue<Event, Tx>;
  readonly #handler: AnyHandler<Event, Tx>;
  readonly #limits: PoolLimits;
  readonly #listener: PoolListener;
  readonly #running = new Set<Job<Event, Tx>>();
  /** Newest first, so that the next is a cheap pop. */
  #ready: LeasedEvent<Event>[][] = [];
  #readySince = 0;
  #storing = 0;
  #isStopped = false;

  constructor(
    queue: Queue<Event, Tx>,
    handler: AnyHandler<Event, Tx>,
    limits: PoolLimits,
    listener: PoolListener,
  ) {
    this.#queue = queue;
    this.#handler = handler;
    this.#limits = limits;
    this.#listener = listener;
  }

  /** Jobs that are running or ready to. */
  get jobs(): number {
    return this.#running.size + this.#ready.length;
  }

  /** Calls to the store that have yet to end. */
  get storing(): number {
    return this.#storing;
  }

  get isIdle(): boolean {
    return this.jobs + this.#storing === 0;
  }

  /** Whether the handlers have turned too slow for what was taken ahead. */
  get isOverdue(): boolean {
    return this.#ready.length > 0 && performance.now() - this.#readySince > HAND_BACK_AFTER_MS;
  }

  /** They start with the next call of `startReady`, or as handlers return. */
  add(jobs: LeasedEvent<Event>[][]): void {
    if (jobs.length === 0) return;
    this.#readySince = performance.now();
    this.#ready = jobs.reverse().concat(this.#ready);
    if (this.#isStopped) this.handBackReady();
  }

  readonly startReady = (): void => {
    while (this.#ready.length > 0 && this.#running.size < this.#limits.concurrency) {
      void this.#run(this.#ready.pop() as LeasedEvent<Event>[]);
    }
  };

  async #run(events: LeasedEvent<Event>[]): Promise<void> {
    const job = new Job(this.#queue, this.#handler, this, this.#limits.timeLimitMs);
    const startedAt = performance.now();
    this.#running.add(job);
    await job.run(events);
    this.#running.delete(job);
    this.startReady();
    this.#listener.onReturn(performance.now() - startedAt);
  }

  handBackReady(): void {
    for (const event of this.#ready.splice(0).flat()) this.track(event.handBack());
  }

  /** Starts nothing more. Running handlers finish. */
  stop(): void {
    this.#isStopped = true;
    this.handBackReady();
    for (const job of this.#running) job.stop();
  }

  abort(error: HooksError): void {
    for (const job of this.#running) job.abort(error);
  }

  handled(count: number): void {
    this.counts.handled += count;
    const pruning = this.#queue.store.pruneIfDue(count, this.#queue.report);
    if (pruning) this.track(pruning);
  }

  failed(count: number): void {
    this.counts.failed += count;
  }

  track(storing: Promise<unknown>): void {
    this.#storing++;
    storing.then(this.#onStored, this.#onStored);
  }

  readonly #onStored = (): void => {
    this.#storing--;
    this.#listener.onStored();
  };
}
