import type { HooksError } from "../errors/hooks-error";
import { Lease } from "../idempotency/lease";
import { doubling, settlesWithin, sleep, withJitter } from "../time/clock";
import { soon } from "../time/event-loop";
import { Sleeper } from "../time/sleeper";
import type { WebhookEvent } from "../verify/webhooks";
import { HAND_BACK_AFTER_MS, HandlerPool, type PoolLimits } from "./handler-pool";
import type { AnyHandler } from "./handlers";
import { Batches, type Intake, Lookahead } from "./intake";
import { LeasedEvent } from "./leased-event";
import { PurgeLog } from "./purge-log";
import { runAlone } from "./quarantine";
import type { Queue } from "./queue";

const FIRST_POLL_MS = 10;
/** A take that lasts this long may be on a dead connection, so the next one stops waiting for it. */
const OVERTAKE_AFTER_MS = 1000;

interface Take<Event extends WebhookEvent> {
  events: LeasedEvent<Event>[];
  /** More may be due. */
  isFull: boolean;
}

/** Takes due events for its handlers, until it is stopped or, when draining, runs out. */
export class Worker<Event extends WebhookEvent, Tx> {
  readonly #queue: Queue<Event, Tx>;
  readonly #intake: Intake;
  readonly #pool: HandlerPool<Event, Tx>;
  readonly #sleeper = new Sleeper();
  #isStopped = false;

  constructor(queue: Queue<Event, Tx>, handler: AnyHandler<Event, Tx>, limits: PoolLimits) {
    const { concurrency } = limits;
    this.#queue = queue;
    this.#intake =
      typeof handler === "function" ? new Lookahead(concurrency) : new Batches(concurrency, handler.size);
    this.#pool = new HandlerPool(queue, handler, limits, {
      onReturn: (durationMs) => {
        this.#intake.record(durationMs);
        this.wake();
      },
      onStored: this.wake,
    });
  }

  get counts(): { handled: number; failed: number } {
    return this.#pool.counts;
  }

  readonly wake = this.#sleeper.wake;

  /** Starts nothing more. Running handlers finish. */
  readonly stop = (): void => {
    this.#isStopped = true;
    this.#pool.stop();
    this.wake();
  };

  abort(error: HooksError): void {
    this.#pool.abort(error);
  }

  /** With no `pollMs` it ends when nothing is due, and a failure of the store is thrown. */
  async run(pollMs: number | undefined): Promise<void> {
    const { store, report } = this.#queue;
    const isDraining = pollMs === undefined;
    let emptyPolls = 0;
    let failures = 0;
    try {
      while (!this.#isStopped) {
        const room = this.#intake.room(this.#pool);
        if (room === 0) {
          await this.#waitForProgress();
          continue;
        }
        const wasIdle = this.#pool.isIdle;
        try {
          const take = await (isDraining ? this.#take(room) : this.#takeOrOvertake(room));
          if (take === undefined) continue;
          const { events, isFull } = take;
          await this.#dispatch(events, isFull);
          failures = 0;
          emptyPolls = events.length > 0 ? 0 : emptyPolls + 1;
          if (isFull) continue;
          if (isDraining && events.length === 0 && wasIdle) break;
          this.#pool.handled(0);
          const gatherMs = isDraining ? 0 : this.#intake.gatherMs?.(events.length);
          if (gatherMs) await sleep(gatherMs);
          await this.#waitForProgress(doubling(emptyPolls + 1, FIRST_POLL_MS, pollMs ?? HAND_BACK_AFTER_MS));
        } catch (error) {
          if (isDraining) throw error;
          report(error, { kind: "store" });
          this.#intake.slowDown();
          await this.#waitForProgress(withJitter(doubling(++failures, 100, 2000)));
        }
      }
    } finally {
      this.#pool.stop();
      await this.#untilIdle();
    }
    await store.pruneIfDue(0, report);
  }

  async #take(limit: number): Promise<Take<Event>> {
    const { id, store, limits } = this.#queue;
    const { leaseMs } = limits;
    const token = crypto.randomUUID();
    const askedAt = Date.now();
    const purges = PurgeLog.fromNow();
    const taken = await store.take({ queue: id, token, leaseMs, limit, perKey: this.#intake.perKey });
    this.#intake.recordTake?.(Date.now() - askedAt);
    const events = taken.map(
      (event) =>
        new LeasedEvent(this.#queue, event, new Lease(store, event.key, token, leaseMs, askedAt), purges),
    );
    return { events, isFull: taken.length === limit || taken.more === true };
  }

  /** Gives `undefined` for a take that is slow. What that brings later joins the other jobs. */
  async #takeOrOvertake(limit: number): Promise<Take<Event> | undefined> {
    const taking = this.#take(limit);
    if (await settlesWithin(taking, OVERTAKE_AFTER_MS)) return taking;
    this.#intake.slowDown();
    this.#pool.track(
      taking.then(
        ({ events }) => {
          for (const suspect of this.#admit(events)) this.#pool.track(suspect.handBack());
          this.#pool.startReady();
        },
        (error) => this.#queue.report(error, { kind: "store" }),
      ),
    );
    return undefined;
  }

  /** Makes jobs of the events, and gives back those that must run alone. */
  #admit(events: LeasedEvent<Event>[]): LeasedEvent<Event>[] {
    const { retries } = this.#queue;
    const suspects: LeasedEvent<Event>[] = [];
    const ordinary: LeasedEvent<Event>[] = [];
    for (const event of events) {
      if (retries.isSpent(event.taken)) {
        this.#pool.failed(1);
        this.#pool.track(event.giveUp());
      } else {
        // In a batch, what follows a suspect may have its key, and must not run before it.
        const mustWait = retries.isSuspect(event.taken) || (suspects.length > 0 && this.#intake.perKey > 1);
        (mustWait ? suspects : ordinary).push(event);
      }
    }
    this.#pool.add(this.#intake.toJobs(ordinary));
    return suspects;
  }

  async #dispatch(events: LeasedEvent<Event>[], isFull: boolean): Promise<void> {
    const [suspect, ...others] = this.#admit(events);
    // After a full take, the next one is sent first.
    if (isFull && suspect === undefined) soon(this.#pool.startReady);
    else this.#pool.startReady();
    if (suspect === undefined) return;
    for (const other of others) this.#pool.track(other.handBack());
    await runAlone(this.#pool, suspect, this.#untilIdle, 2 * this.#queue.limits.handlerTimeoutMs);
    this.#intake.slowDown();
    this.wake();
  }

  async #waitForProgress(ms = HAND_BACK_AFTER_MS): Promise<void> {
    await this.#sleeper.sleep(ms);
    if (!this.#pool.isOverdue) return;
    this.#pool.handBackReady();
    this.#intake.slowDown();
  }

  readonly #untilIdle = async (): Promise<void> => {
    while (!this.#pool.isIdle) await this.#waitForProgress();
  };
}
