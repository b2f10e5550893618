import { encodeValue, StateView } from "../catch-up/state";
import { HooksError } from "../errors/hooks-error";
import { safeSummary } from "../errors/report";
import type { Lease } from "../idempotency/lease";
import type { StateWrite } from "../store/contract";
import type { WrappedStore } from "../store/wrapper";
import { withTimeLimit } from "../time/clock";
import { Fingerprints } from "./fingerprints";
import type { Layout } from "./layout";
import { backOff, restAfterComparison, retryAtOf, type Schedule, type Timer } from "./schedule";
import type { MirrorSource, MirrorTask } from "./source";
import { nextDueAt, type StoredWake, Wakes, wakeDueAt } from "./wakes";

const COMMIT_TIMEOUT_MS = 120_000;

function applyTimedOut(): HooksError {
  const message = `\`apply\` did not commit within ${COMMIT_TIMEOUT_MS} ms. Check its queries and the database connection.`;
  return new HooksError("handler_timeout", message);
}

export interface PassSettings<Change, Tx> {
  store: WrappedStore;
  source: MirrorSource<Change, never>;
  apply(changes: Change[], tx: Tx): unknown;
  now(): number;
  intervalMs: number;
  compareIntervalMs: number;
}

/** One turn of a mirror's only writer: wake-ups first, then the timed catch-up, then the comparison. */
export class Pass<Change, Tx> {
  applied = 0;
  outOfTime = false;
  /** The task that ran out of time had saved nothing. */
  starved = false;
  /** Set if no task saved anything in time, so that the next pass would fare no better. */
  stuck: HooksError | undefined;
  readonly errors: unknown[] = [];
  readonly #settings: PassSettings<Change, Tx>;
  readonly #layout: Layout;
  readonly #lease: Lease;
  readonly #signal: AbortSignal;
  readonly #state: StateView;
  readonly #wakes: Wakes;
  readonly #rows: Fingerprints<Change>;
  #schedule: Schedule;
  #savedSchedule: string | null;
  /** Counts what was saved that the next pass need not do again. */
  #progress = 0;

  constructor(
    settings: PassSettings<Change, Tx>,
    layout: Layout,
    lease: Lease,
    schedule: Schedule,
    signal: AbortSignal,
  ) {
    this.#settings = settings;
    this.#layout = layout;
    this.#lease = lease;
    this.#signal = signal;
    this.#schedule = schedule;
    this.#savedSchedule = encodeValue(schedule);
    this.#state = new StateView(settings.store, layout.source);
    this.#wakes = new Wakes(settings.store, layout.wakes);
    this.#rows = new Fingerprints(settings.store, layout.rows, settings.source);
  }

  /** Gives when the next pass is due. `insist` catches up, and retries what failed, even if nothing is due. */
  async run(insist: boolean, wasStopped: () => boolean): Promise<number> {
    const now = this.#settings.now();
    const schedule = this.#schedule;
    const wakes = await this.#wakes.list();
    const early = insist && nextDueAt(schedule, wakes) > now;
    const isDue = ({ dueAt, failures }: Timer): boolean => dueAt <= now || (early && failures > 0);
    const reads = wakes.filter(({ value }) => !value.compare && isDue(value));
    const hints = wakes.filter((wake) => wake.value.compare && wakeDueAt(wake, schedule) <= now);
    const compare = hints.length > 0 || isDue(schedule.compare);
    const compareAfresh = compare && schedule.phase === "idle";

    if (reads.length > 0) await this.#readEvents(reads);
    // A new comparison reads everything that a catch-up would.
    if ((early || isDue(schedule.catchUp)) && !compareAfresh)
      await this.#timed("catchUp", () => this.#catchUp());
    if (compare) await this.#timed("compare", () => this.#compare(hints));
    if (this.outOfTime && this.#progress === 0 && !wasStopped()) {
      const message =
        "A pass ran out of time before it could save anything. If this recurs, raise `budgetMs`.";
      this.stuck = new HooksError("budget_exhausted", message);
      this.#schedule.lastError = { at: this.#settings.now(), message: safeSummary(this.stuck) };
    }
    await this.#commit([], []);
    return nextDueAt(this.#schedule, await this.#wakes.list());
  }

  /** Runs a task unless the pass is over. Gives the error that failed it; running out of time is no failure. */
  async #attempt(task: () => Promise<void>): Promise<{ error: unknown } | undefined> {
    // The provider's rate limit holds for the remaining tasks too.
    const limited = this.errors.find((error) => retryAtOf(error) !== undefined);
    if (limited) return { error: limited };
    if (this.outOfTime) return undefined;
    const progress = this.#progress;
    try {
      this.#signal.throwIfAborted();
      await task();
      this.#progress++;
    } catch (error) {
      if (error instanceof HooksError && error.code === "lease_lost") throw error;
      if (this.#signal.aborted && error === this.#signal.reason) {
        this.outOfTime = true;
        this.starved = this.#progress === progress;
        return undefined;
      }
      this.errors.push(error);
      this.#schedule.lastError = { at: this.#settings.now(), message: safeSummary(error) };
      return { error };
    }
    return undefined;
  }

  #backOff(error: unknown): (timer: Timer) => Timer {
    return backOff(error, this.#settings.now(), this.#settings.intervalMs);
  }

  async #timed(name: "catchUp" | "compare", task: () => Promise<void>): Promise<void> {
    const failure = await this.#attempt(task);
    if (failure === undefined) return;
    const timer = this.#backOff(failure.error)(this.#schedule[name]);
    this.#schedule[name] = timer;
    // The catch-up that a failed comparison stood in for would otherwise be due at once.
    if (this.#schedule.catchUp.dueAt <= this.#settings.now()) this.#schedule.catchUp = { ...timer };
  }

  async #readEvents(wakes: StoredWake[]): Promise<void> {
    const open = new Set(wakes.map(({ key }) => key));
    const failure = await this.#attempt(async () => {
      await this.#read({ kind: "events", wakes: wakes.map((wake) => this.#wakes.forSource(wake)) }, open);
      open.clear();
    });
    await this.#wakes.replace(wakes.filter(({ key }) => !open.has(key)));
    if (failure === undefined) return;
    const unfinished = wakes.filter(({ key }) => open.has(key));
    await this.#wakes.replace(unfinished, this.#backOff(failure.error));
  }

  async #catchUp(): Promise<void> {
    await this.#read({ kind: "catch_up" });
    this.#caughtUp();
  }

  #caughtUp(): void {
    const now = this.#settings.now();
    this.#schedule.catchUp = { dueAt: now + this.#settings.intervalMs, failures: 0 };
    if (this.#schedule.lastComparedAt !== undefined) this.#schedule.lastCompleteAt = now;
  }

  async #compare(hints: StoredWake[]): Promise<void> {
    const { now, compareIntervalMs } = this.#settings;
    const startedAt = now();
    const afresh = this.#schedule.phase === "idle";
    if (afresh) {
      const comparison = this.#schedule.comparison + 1;
      await this.#commit([], [], {
        comparison,
        phase: "reading",
        comparingMs: 0,
        compare: { dueAt: 0, failures: 0 },
      });
      await this.#wakes.replace(hints);
    }
    const { comparison } = this.#schedule;
    try {
      if (this.#schedule.phase === "reading") {
        await this.#read({ kind: "compare", comparison });
        Object.assign(this.#schedule, { phase: "sweeping", sweptTo: "" });
        this.#progress++;
      }
      for await (const { changes, writes, sweptTo } of this.#rows.sweep(comparison, this.#schedule.sweptTo)) {
        if (writes.length > 0) await this.#commit(changes, writes, { sweptTo });
        this.#schedule.sweptTo = sweptTo;
        this.#progress++;
        this.#signal.throwIfAborted();
      }
    } finally {
      this.#schedule.comparingMs += now() - startedAt;
    }
    const endedAt = now();
    Object.assign(this.#schedule, {
      phase: "idle",
      sweptTo: "",
      compare: { dueAt: endedAt + compareIntervalMs, failures: 0 },
      compareNotBefore: endedAt + restAfterComparison(this.#schedule.comparingMs),
      lastComparedAt: endedAt,
      lastCompleteAt: endedAt,
    } satisfies Partial<Schedule>);
    if (afresh) this.#caughtUp();
  }

  async #read(task: MirrorTask, openWakes?: Set<string>): Promise<void> {
    for await (const step of this.#settings.source.read(task, { state: this.#state, signal: this.#signal })) {
      const { changes, writes } = await this.#rows.filter(step, this.#schedule.comparison);
      const positions = this.#state.writesFor(step.save).map(({ key, value }) => ({ key, value }));
      if (changes.length + writes.length + positions.length > 0)
        await this.#commit(changes, writes.concat(positions));
      this.#state.remember(positions);
      for (const key of step.done ?? []) openWakes?.delete(this.#wakes.keyOf(key));
      if (!step.bookkeeping && (positions.length > 0 || (openWakes && step.done?.length))) this.#progress++;
      this.#signal.throwIfAborted();
    }
  }

  /** Commits the changes, the state and the schedule together, if this pass still holds the lease. */
  async #commit(changes: Change[], writes: StateWrite[], update?: Partial<Schedule>): Promise<void> {
    const { apply, now } = this.#settings;
    const schedule = { ...this.#schedule, ...update, ...(changes.length > 0 && { lastChangeAt: now() }) };
    const value = encodeValue(schedule);
    const all = value === this.#savedSchedule ? writes : [...writes, { key: this.#layout.schedule, value }];
    if (changes.length + all.length === 0) return;
    // Binding keeps an async `apply` recognisable to a store that must refuse one before it starts.
    const run = changes.length > 0 ? apply.bind(undefined, changes) : () => {};
    // Not the pass's budget, which lets a commit finish. Without a limit, a hung one would hold the lease for ever.
    await withTimeLimit(
      COMMIT_TIMEOUT_MS,
      undefined,
      (signal) => this.#lease.transaction<Tx, unknown>(run, this.#lease.renewal, all, signal),
      applyTimedOut,
    );
    this.#schedule = schedule;
    this.#savedSchedule = value;
    this.applied += changes.length;
  }
}
