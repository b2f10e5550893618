import { CHECK } from "../catch-up/source";
import type { Lease } from "../idempotency/lease";
import { systemClock } from "../time/clock";
import { Sleeper } from "../time/sleeper";
import { Admission, isUrgent } from "./admission";
import type { Budget } from "./budget";
import { dueAtOf, nextDueAt } from "./due";
import type { OnTurnError } from "./failures";
import { type Lane, Lanes } from "./lanes";
import type { Layout } from "./layout";
import { later, type News, readNews, type Start } from "./plan";
import { Runner } from "./runner";
import type { Settings } from "./settings";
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
  /** Do deletion requests, and no other task. */
  onlyDeletions?: boolean;
  /** Asked between steps. With `true`, the turn ends once each task has written a step. */
  shouldGiveWay?(): boolean;
  /** Called whenever the turn looks at the store. */
  onPoll?(): Promise<void>;
  onError: OnTurnError;
}

export type TurnOutcome = "complete" | "out_of_time" | "rate_limited";

/** The work of a mirror's only writer, from taking the lease until nothing more can be done. */
export class Turn<Change> {
  readonly writer: Writer<Change>;
  readonly #settings: Settings<Change>;
  readonly #layout: Layout;
  readonly #options: TurnOptions;
  readonly #admission: Admission;
  readonly #lanes: Lanes;
  readonly #runner: Runner<Change>;
  readonly #firstNews: News;
  readonly #sleeper = new Sleeper();
  #waiting: AbortController | undefined;
  #pollAt = 0;
  #clientGaveUp = false;
  #fatal: { error: unknown } | undefined;

  constructor(settings: Settings<Change>, layout: Layout, lease: Lease, start: Start, options: TurnOptions) {
    const { concurrency = 1 } = settings.source;
    this.#settings = settings;
    this.#layout = layout;
    this.#options = options;
    this.#firstNews = start;
    this.writer = new Writer(settings, layout, lease, start.plan, {
      onError: options.onError,
      isRunning: (entry) => this.#lanes.has(entry),
    });
    this.#admission = new Admission(options.budget, concurrency, options.aheadMs, (held) =>
      held ? this.poke() : this.#wake(),
    );
    this.#lanes = new Lanes(this.writer.queue, this.#admission, concurrency);
    this.#runner = new Runner(settings, this.writer, {
      admission: this.#admission,
      budget: options.budget,
      eager: options.eager,
      onStep: this.#wake,
    });
  }

  get hasProgressed(): boolean {
    return this.#runner.progress > 0;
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
    const { plan, queue, failures, lost } = this.writer;
    const { signal } = this.#options;
    const { store, now } = this.#settings;
    await queue.load(store);
    plan.dueAt = 0;
    await this.#poll(this.#firstNews);
    this.#prepare();

    let outcome: TurnOutcome;
    for (const each of [signal, lost]) each?.addEventListener("abort", this.#wake);
    try {
      outcome = await this.#work();
    } finally {
      signal?.removeEventListener("abort", this.#wake);
      for (const lane of this.#lanes.running) lane.stop();
      this.writer.commits.admitOnlyUrgent(false);
      while (this.#lanes.running.size > 0) await this.#sleeper.sleep(this.#options.pollMs);
    }
    if (this.#fatal) throw this.#fatal.error;
    if (outcome !== "complete") await this.#poll();
    plan.dueAt = nextDueAt(queue.all(), { now: now(), pausedUntil: failures.pausedUntil }, this.#options);
    return outcome;
  }

  #prepare(): void {
    const { plan, queue, failures } = this.writer;
    const { source } = this.#settings;
    const now = this.#settings.now();
    const reselected = plan.selection !== undefined && plan.selection !== source.selection;
    if (reselected) Object.assign(plan, { covered: {}, shown: {} });
    plan.selection = source.selection;
    const idle =
      this.#options.insist && [...queue.all()].every((entry) => dueAtOf(entry, failures.pausedUntil) > now);
    if (idle) {
      if (plan.pause) plan.pause.until = 0;
      for (const entry of [...queue.failing]) queue.change(entry, { dueAt: 0 });
    }
    if (idle || reselected || !queue.get(CHECK)) queue.put(queue.entryFor(CHECK, { dueAt: 0, at: now }));
  }

  async #work(): Promise<TurnOutcome> {
    const { queue, failures, commits, lost } = this.writer;
    const { signal, pollMs, patienceMs, shouldGiveWay, onlyDeletions } = this.#options;
    const { running } = this.#lanes;
    for (let justPolled = false; ; ) {
      if (this.#fatal) throw this.#fatal.error;
      lost.throwIfAborted();
      if (signal?.aborted) return "out_of_time";
      if (Date.now() >= this.#pollAt) await this.#poll();

      const now = this.#settings.now();
      const paused = now < failures.pausedUntil;
      const dueInMs = queue.lineUp(now, !paused) - now;
      const givingWay = this.hasProgressed && shouldGiveWay?.() === true;
      if (givingWay) {
        for (const lane of running) lane.givingWay = true;
      } else {
        const lanes = this.#lanes.fill((priority) =>
          onlyDeletions ? priority === "deletion" : !paused || isUrgent(priority) || priority === "event",
        );
        for (const lane of lanes) void this.#drive(lane);
      }
      commits.admitOnlyUrgent([...running].some(({ priority }) => priority === "deletion"));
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
  async #poll(known?: News): Promise<void> {
    const { plan, queue } = this.writer;
    const { store } = this.#settings;
    const { budget, pollMs, onPoll } = this.#options;
    this.#pollAt = Date.now() + pollMs;
    // Every deletion request that arrived before these times is among the wake-ups, or queued already.
    const { covered } = plan;
    const [news] = await Promise.all([known ?? readNews(store, this.#layout), onPoll?.()]);
    await budget.share(store, this.#layout.budget, news.budget);
    const nonce = news.lastEvent?.nonce;
    if (nonce !== plan.seenEvent) {
      await this.writer.takeWakes();
      plan.seenEvent = nonce;
    }
    const coveredTo = Math.max(covered.completeAt ?? 0, covered.comparedAt ?? 0);
    const isBehind = queue.failing.size > 0 || [...queue.urgent].some(({ saved }) => saved.at <= coveredTo);
    plan.shown = later(plan.shown, isBehind ? { checkedAt: covered.checkedAt } : covered, plan.coveredFrom);
    // So that `status()` keeps up while the turn waits. A turn that is ending saves anyway.
    if (this.writer.hasUnsaved && this.#lanes.running.size > 0) void this.writer.save().catch(this.#giveUp);
  }

  readonly #giveUp = (error: unknown): void => {
    this.#fatal ??= { error };
    this.#wake();
  };

  async #drive(lane: Lane): Promise<void> {
    const outcome = await this.#runner.run(lane).catch(this.#giveUp);
    if (outcome === "rate_limited") this.#clientGaveUp = true;
    if (outcome === "failed") this.#pollAt = 0;
    this.#lanes.running.delete(lane);
    this.#wake();
  }
}
