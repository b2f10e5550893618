import type { HooksError } from "../errors/hooks-error";
import { Lease } from "../idempotency/lease";
import { doubling, sleep, withJitter } from "../time/clock";
import { soon } from "../time/event-loop";
import { Sleeper } from "../time/sleeper";
import type { WebhookEvent } from "../verify/webhooks";
import { type InboxHandler, Job, type Queue } from "./job";

/** Quick handlers would starve on one round trip per slot, so a worker takes this much work ahead. */
const LOOKAHEAD_MS = 20;
const MAX_LOOKAHEAD = 1000;
/** Events taken ahead go back to the other workers if the handlers turn slow. */
const HAND_BACK_AFTER_MS = 250;
const FIRST_POLL_MS = 10;

/** Across every worker in this process, since a suspect that kills it would take another suspect along. */
let suspectRunning = false;

/** Takes due events and runs them, until it is stopped or, when draining, runs out. */
export class Worker<Event extends WebhookEvent, Tx> {
  handled = 0;
  failed = 0;
  readonly #queue: Queue<Event, Tx>;
  readonly #handler: InboxHandler<Event, Tx>;
  readonly #concurrency: number;
  readonly #sleeper = new Sleeper();
  readonly #running = new Set<Job<Event, Tx>>();
  #ready: Job<Event, Tx>[] = [];
  #readySince = 0;
  /** Jobs that have left `#ready` and whose next state is not stored yet. */
  #unsettled = 0;
  #averageMs = 0;
  #samples = 0;
  /** Otherwise a free slot is no reason to ask the store again. */
  #wantsRoom = false;
  #stopped = false;

  constructor(queue: Queue<Event, Tx>, handler: InboxHandler<Event, Tx>, concurrency: number) {
    this.#queue = queue;
    this.#handler = handler;
    this.#concurrency = concurrency;
  }

  wake(): void {
    this.#sleeper.wake();
  }

  /** Starts nothing more. Running handlers finish. */
  readonly stop = (): void => {
    this.#stopped = true;
    this.#sleeper.wake();
  };

  abort(error: HooksError): void {
    for (const job of this.#running) job.abort(error);
  }

  /** With no `pollMs` it ends when nothing is due, and a failure of the store is thrown. */
  async run(pollMs: number | undefined): Promise<void> {
    const { store, report } = this.#queue;
    let emptyPolls = 0;
    let failures = 0;
    try {
      while (!this.#stopped) {
        const room = this.#room();
        this.#wantsRoom = room === 0;
        if (room === 0) {
          await this.#waitForProgress();
          continue;
        }
        const wasIdle = this.#unsettled + this.#ready.length === 0;
        try {
          const taken = await this.#take(room);
          failures = 0;
          emptyPolls = taken > 0 ? 0 : emptyPolls + 1;
          if (taken === room) continue;
          if (pollMs === undefined && taken === 0 && wasIdle) break;
          await store.pruneIfDue(0, report);
          await this.#waitForProgress(doubling(emptyPolls + 1, FIRST_POLL_MS, pollMs ?? HAND_BACK_AFTER_MS));
        } catch (error) {
          if (pollMs === undefined) throw error;
          report(error, { kind: "store" });
          await this.#waitForProgress(withJitter(doubling(++failures, 100, 2000)));
        }
      }
    } finally {
      this.#handBackReady();
      await this.#untilIdle();
    }
    await store.pruneIfDue(0, report);
  }

  #room(): number {
    const expected = (this.#concurrency * LOOKAHEAD_MS) / this.#averageMs;
    const lookahead = Math.floor(Math.min(expected || 0, this.#samples, MAX_LOOKAHEAD));
    const room = this.#concurrency + lookahead - this.#running.size - this.#ready.length;
    const storeIsBehind = this.#unsettled - this.#running.size > this.#concurrency + 2 * MAX_LOOKAHEAD;
    // Half at a time, so that one half is fetched while the other is handled.
    const half = Math.floor(lookahead / 2);
    return storeIsBehind || room < Math.max(half, 1) ? 0 : Math.min(room, this.#concurrency + half);
  }

  async #take(limit: number): Promise<number> {
    const { id, store, limits, retries } = this.#queue;
    const { leaseMs } = limits;
    const token = crypto.randomUUID();
    const events = await store.take({ queue: id, token, leaseMs, limit });
    let suspect: Job<Event, Tx> | undefined;
    let handedBack = false;
    if (events.length > 0) this.#readySince = performance.now();
    const fresh: Job<Event, Tx>[] = [];
    for (const event of events) {
      const job = new Job(this.#queue, event, new Lease(store, event.key, token, leaseMs));
      if (retries.isSpent(event)) {
        this.failed++;
        this.#track(job.giveUp());
      } else if (!retries.isSuspect(event)) {
        fresh.push(job);
      } else if (suspect === undefined && !suspectRunning) {
        suspect = job;
      } else {
        handedBack = true;
        this.#track(job.handBack());
      }
    }
    // Kept newest first, so that the next job is a cheap pop.
    this.#ready = fresh.reverse().concat(this.#ready);
    // After a full take, the next one is sent first.
    if (events.length === limit && !suspect) soon(() => this.#startReady());
    else this.#startReady();
    if (suspect) await this.#runAlone(suspect);
    else if (handedBack) await sleep(FIRST_POLL_MS * 5);
    return events.length;
  }

  async #runAlone(suspect: Job<Event, Tx>): Promise<void> {
    suspectRunning = true;
    await this.#untilIdle();
    if (this.#stopped) this.#track(suspect.handBack());
    else this.#start(suspect);
    await this.#untilIdle();
    suspectRunning = false;
    this.#samples = 0;
    this.#sleeper.wake();
  }

  #startReady(): void {
    while (!this.#stopped && this.#ready.length > 0 && this.#running.size < this.#concurrency) {
      this.#start(this.#ready.pop() as Job<Event, Tx>);
    }
  }

  #start(job: Job<Event, Tx>): void {
    const startedAt = performance.now();
    this.#running.add(job);
    this.#unsettled++;
    void job
      .run(this.#handler, () => {
        this.#samples++;
        this.#averageMs += (performance.now() - startedAt - this.#averageMs) / Math.min(this.#samples, 32);
        this.#running.delete(job);
        this.#startReady();
        if (this.#wantsRoom) this.#sleeper.wake();
      })
      .then((handled) => {
        if (handled) this.handled++;
        else this.failed++;
        const pruning = this.#queue.store.pruneIfDue(1, this.#queue.report);
        if (pruning) this.#track(pruning);
        this.#settled();
      });
  }

  #track(storing: Promise<unknown>): void {
    this.#unsettled++;
    void storing.then(this.#settled);
  }

  readonly #settled = (): void => {
    this.#unsettled--;
    this.#sleeper.wake();
  };

  #handBackReady(): void {
    for (const job of this.#ready.splice(0)) this.#track(job.handBack());
    this.#samples = 0;
  }

  async #waitForProgress(ms = HAND_BACK_AFTER_MS): Promise<void> {
    await this.#sleeper.sleep(ms);
    if (this.#ready.length > 0 && performance.now() - this.#readySince > HAND_BACK_AFTER_MS)
      this.#handBackReady();
  }

  async #untilIdle(): Promise<void> {
    while (this.#unsettled > 0) await this.#waitForProgress();
  }
}
