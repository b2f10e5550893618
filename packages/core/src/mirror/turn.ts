import { CHECK } from "../catch-up/source";
import { decodeValue } from "../catch-up/state";
import { HooksError } from "../errors/hooks-error";
import type { Lease } from "../idempotency/lease";
import { systemClock } from "../time/clock";
import { nextTurn } from "../time/event-loop";
import { Sleeper } from "../time/sleeper";
import { Admission, isUrgent } from "./admission";
import type { Budget } from "./budget";
import { observeTask, tellFinished } from "./facts";
import type { OnTurnError } from "./failures";
import { type Lane, Lanes } from "./lanes";
import type { Layout } from "./layout";
import { type LastEvent, later, type Plan } from "./plan";
import type { Entry } from "./queue";
import type { Settings } from "./settings";
import type { MirrorContext } from "./source";
import { sourceState } from "./source-state";
import { isStoreFailure } from "./target";
import { deleteUnchanged, wakePages } from "./wakes";
import { Writer } from "./writer";

export interface TurnOptions {
  budget: Budget;
  /** Ends the turn. Steps that have been read are still written. */
  signal: AbortSignal | undefined;
  /** How often to look for other processes' events. */
  pollMs: number;
  /** The longest wait on the rate limit that is worth keeping the lease for. */
  patienceMs(): number;
  /** How far the rolling check may run ahead of its share. */
  aheadMs: number;
  /** A caller is waiting for the turn to end. */
  eager: boolean;
  /** If nothing is due, check and retry anyway. */
  insist: boolean;
  /** Asked between steps. With `true`, the turn ends once each task has written a step. */
  shouldGiveWay?(): boolean;
  /** Called whenever the turn looks at the store. */
  onPoll?(): Promise<void>;
  onError: OnTurnError;
}

export type TurnOutcome = "complete" | "out_of_time" | "rate_limited";

/** Steps on a store that never waits would otherwise keep timers and I/O from running. */
const STEPS_BETWEEN_PAUSES = 16;
const SHORTEST_HOLD_MS = 1000;

/** The work of a mirror's only writer, from taking the lease until nothing more can be done. */
export class Turn<Change> {
  readonly writer: Writer<Change>;
  /** The steps written and the tasks ended. */
  progress = 0;
  readonly #settings: Settings<Change>;
  readonly #layout: Layout;
  readonly #options: TurnOptions;
  readonly #admission: Admission;
  readonly #lanes: Lanes;
  readonly #sleeper = new Sleeper();
  #waiting: AbortController | undefined;
  #pollAt = 0;
  #clientGaveUp = false;
  #fatal: { error: unknown } | undefined;

  constructor(settings: Settings<Change>, layout: Layout, lease: Lease, plan: Plan, options: TurnOptions) {
    const { concurrency = 1 } = settings.source;
    this.#settings = settings;
    this.#layout = layout;
    this.#options = options;
    this.writer = new Writer(settings, layout, lease, plan, {
      onError: options.onError,
      isRunning: (entry) => this.#lanes.has(entry),
    });
    this.#admission = new Admission(options.budget, concurrency, options.aheadMs, (held) =>
      held ? this.poke() : this.#wake(),
    );
    this.#lanes = new Lanes(this.writer.queue, this.#admission, concurrency);
  }

  readonly #wake = (): void => {
    this.#sleeper.wake();
    this.#waiting?.abort();
  };

  /** Makes the turn look at the store now, as after an event. */
  readonly poke = (): void => {
    this.#pollAt = 0;
    this.#wake();
  };

  /** Afterwards the plan's `dueAt` says when the next turn is due. Rejects if the store or the lease fails. */
  async run(): Promise<TurnOutcome> {
    const { plan, queue, lost } = this.writer;
    const { signal, budget } = this.#options;
    const { store } = this.#settings;
    await queue.load(store);
    plan.dueAt = 0;
    await this.#poll();
    this.#prepare();

    let outcome: TurnOutcome;
    for (const each of [signal, lost]) each?.addEventListener("abort", this.#wake);
    try {
      outcome = await this.#work();
    } finally {
      signal?.removeEventListener("abort", this.#wake);
      for (const lane of this.#lanes.running) lane.stop();
      while (this.#lanes.running.size > 0) await this.#sleeper.sleep(this.#options.pollMs);
    }
    if (this.#fatal) throw this.#fatal.error;
    if (outcome !== "complete") await this.#poll();
    else await budget.share(store, this.#layout.budget);
    plan.dueAt = this.#nextDueAt();
    return outcome;
  }

  #prepare(): void {
    const { plan, queue } = this.writer;
    const { source } = this.#settings;
    const now = this.#settings.now();
    const reselected = plan.selection !== undefined && plan.selection !== source.selection;
    if (reselected) Object.assign(plan, { covered: {}, shown: {} });
    plan.selection = source.selection;
    const idle = this.#options.insist && [...queue.all()].every((entry) => this.#dueAtOf(entry) > now);
    if (idle) {
      if (plan.pause) plan.pause.until = 0;
      for (const entry of [...queue.failing]) queue.change(entry, { dueAt: 0 });
    }
    if (idle || reselected || !queue.get(CHECK)) queue.put(queue.entryFor(CHECK, { dueAt: 0, at: now }));
  }

  async #work(): Promise<TurnOutcome> {
    const { queue, failures, lost } = this.writer;
    const { signal, pollMs, patienceMs, shouldGiveWay } = this.#options;
    const { running } = this.#lanes;
    for (let justPolled = false; ; ) {
      if (this.#fatal) throw this.#fatal.error;
      lost.throwIfAborted();
      if (signal?.aborted) return "out_of_time";
      if (Date.now() >= this.#pollAt) await this.#poll();

      const now = this.#settings.now();
      const paused = now < failures.pausedUntil;
      const dueInMs = queue.lineUp(now, !paused) - now;
      const givingWay = this.progress > 0 && shouldGiveWay?.() === true;
      if (givingWay) {
        for (const lane of running) lane.givingWay = true;
      } else {
        const lanes = this.#lanes.fill((priority) => !paused || isUrgent(priority) || priority === "event");
        for (const lane of lanes) void this.#drive(lane);
      }
      const waitMs = this.#admission.admitAll();
      const idleMs = Math.max(0, Math.min(waitMs, dueInMs, pollMs, this.#pollAt - Date.now()));

      const isBusy = waitMs === Infinity || ![...running].every((lane) => this.#lanes.isHeldUp(lane));
      if (running.size > 0 && isBusy) {
        justPolled = false;
        await this.#sleeper.sleep(idleMs);
      } else if (givingWay) {
        return "out_of_time";
      } else if (running.size === 0) {
        if (justPolled) return "complete";
        justPolled = true;
        this.#pollAt = 0;
      } else if (waitMs > patienceMs() || this.#clientGaveUp) {
        return "rate_limited";
      } else {
        // On the client's clock, so that a simulator's skips the wait.
        this.#waiting = new AbortController();
        await (this.#settings.source.clock ?? systemClock).sleep(idleMs, this.#waiting.signal);
        this.#waiting = undefined;
      }
    }
  }

  /** Queues the tasks that events have left, shares the budget, and shows what has been covered. */
  async #poll(): Promise<void> {
    const { plan, queue } = this.writer;
    const { store, now } = this.#settings;
    const layout = this.#layout;
    this.#pollAt = Date.now() + this.#options.pollMs;
    // Every deletion request that arrived before these times is among the wake-ups, or queued already.
    const { covered } = plan;
    const [[event]] = await Promise.all([
      store.readState([layout.lastEvent]),
      this.#options.budget.share(store, layout.budget),
      this.#options.onPoll?.(),
    ]);
    const nonce = event ? decodeValue<LastEvent>(event).nonce : undefined;
    if (nonce !== plan.seenEvent) {
      for await (const wakes of wakePages(store, layout)) {
        for (const { key, data, dueAt, at = now() } of wakes)
          queue.put(queue.entryFor({ key, data }, { dueAt, at }));
        await this.writer.save();
        await deleteUnchanged(
          store,
          wakes.map(({ stored }) => stored),
        );
      }
      plan.seenEvent = nonce;
    }
    const coveredTo = Math.max(covered.completeAt ?? 0, covered.comparedAt ?? 0);
    const isBehind = queue.failing.size > 0 || [...queue.urgent].some(({ saved }) => saved.at <= coveredTo);
    plan.shown = later(plan.shown, isBehind ? { checkedAt: covered.checkedAt } : covered, plan.coveredFrom);
    // So that `status()` keeps up while the turn waits. A turn that is ending saves anyway.
    if (queue.hasUnsaved && this.#lanes.running.size > 0) void this.writer.save().catch(this.#giveUp);
  }

  readonly #giveUp = (error: unknown): void => {
    this.#fatal ??= { error };
    this.#wake();
  };

  #contextFor(lane: Lane): MirrorContext {
    const { store, now, intervalMs, compareIntervalMs } = this.#settings;
    const { budget, eager } = this.#options;
    return {
      state: sourceState(store, this.#layout.source),
      signal: lane.signal,
      gate: this.#admission.gateFor(lane),
      copy: this.writer.copy,
      now,
      intervalMs,
      compareIntervalMs,
      checkRequests: () => intervalMs / budget.checkGapMs,
      lastComparedAt: this.writer.plan.shown.comparedAt,
      eager,
    };
  }

  /** Runs a task until it ends, fails or gives way. */
  async #drive(lane: Lane): Promise<void> {
    try {
      const nextCheckAt = await observeTask(this.#settings, lane, () => this.#readAndWrite(lane));
      this.#finish(lane.entry, nextCheckAt);
      if (this.#admission.hasServed(lane)) this.writer.failures.succeeded("read");
    } catch (error) {
      this.#fail(lane, error);
    } finally {
      this.#lanes.running.delete(lane);
      this.#wake();
    }
  }

  /** Writes each of a task's steps. Gives when to do it again, if it is the check. */
  async #readAndWrite(lane: Lane): Promise<number> {
    const { source, now, intervalMs, compareIntervalMs } = this.#settings;
    const { writer } = this;
    let nextCheckAt = now() + Math.min(intervalMs, compareIntervalMs);
    let stopped = false;
    for await (const step of source.read(lane.entry.task, this.#contextFor(lane))) {
      if (stopped) throw lane.signal.reason;
      lane.writing = true;
      await writer.write(step, lane);
      if (step.problem) writer.failures.report(step.problem);
      nextCheckAt = step.nextCheckAt ?? nextCheckAt;
      lane.steps++;
      if (++this.progress % STEPS_BETWEEN_PAUSES === 0) await nextTurn();
      lane.writing = false;
      // A source that has nothing more to read ends in spite of this, and so is not started again.
      if (lane.givingWay) lane.stop();
      stopped = lane.signal.aborted;
      this.#wake();
    }
    return nextCheckAt;
  }

  #finish(entry: Entry, nextCheckAt: number): void {
    const { plan, queue } = this.writer;
    const now = this.#settings.now();
    this.progress++;
    if (!queue.isCurrent(entry)) {
      // It was asked for again meanwhile.
      const again = queue.get(entry.task);
      if (again?.saved.failure && !again.saved.failure.setAside) queue.change(again, { failure: undefined });
    } else if (entry === queue.get(CHECK)) {
      const saved = { ...entry.saved, dueAt: Math.max(nextCheckAt, now + 1), at: now, failure: undefined };
      // One check is enough for a caller who waits, or the work of a large source would never end.
      queue.put({ ...entry, saved }, !this.#options.eager);
    } else {
      // The row has changed again or gone, so the copy never had what earlier reads vouched for.
      if (entry.saved.failure?.setAside) Object.assign(plan, { covered: {}, coveredFrom: now });
      queue.remove(entry.id);
      tellFinished(this.#settings, entry);
    }
  }

  #fail(lane: Lane, error: unknown): void {
    const { queue, failures } = this.writer;
    const { entry, signal } = lane;
    if (signal.aborted && error === signal.reason) {
      queue.giveBack(entry);
    } else if (isStoreFailure(error)) {
      this.#giveUp(error);
    } else if (error instanceof HooksError && error.code === "rate_limited") {
      // The task is not at fault. The client has told the budget how long to wait.
      this.#options.budget.hold(SHORTEST_HOLD_MS);
      this.#clientGaveUp = true;
      failures.report(error);
      queue.giveBack(entry);
    } else {
      this.progress++;
      failures.record(queue.get(entry.task) ?? entry, error);
      this.#pollAt = 0;
    }
  }

  #dueAtOf({ priority, saved, last }: Entry): number {
    const isPaused = !isUrgent(priority) && (priority !== "event" || saved.failure !== undefined);
    return Math.max(saved.dueAt, isPaused || last ? this.writer.failures.pausedUntil : 0);
  }

  #nextDueAt(): number {
    const now = this.#settings.now();
    let soonest = Infinity;
    for (const entry of this.writer.queue.all()) {
      const { priority } = entry;
      const waitMs = priority === "deletion" ? 0 : this.#admission.waitMs(priority);
      // A check that has used up its share returns when it can make a batch of requests, not for each one.
      const restMs = waitMs > 0 ? this.#options.budget.waitMs(priority, this.#options.aheadMs / 2) : 0;
      soonest = Math.min(soonest, Math.max(this.#dueAtOf(entry), restMs > 0 ? now + restMs : 0));
    }
    return soonest;
  }
}
