import { CHECK } from "../catch-up/source";
import { HooksError } from "../errors/hooks-error";
import { nextTurn } from "../time/event-loop";
import type { Admission } from "./admission";
import type { Budget } from "./budget";
import { observeTask, tellFinished } from "./facts";
import type { Lane } from "./lanes";
import type { Entry } from "./queue";
import type { Settings } from "./settings";
import type { MirrorContext } from "./source";
import { isStoreFailure } from "./target";
import type { Writer } from "./writer";

export interface RunnerOptions {
  admission: Admission;
  budget: Budget;
  /** A caller is waiting for the turn to end. */
  eager: boolean;
  onStep(): void;
}

/** `rate_limited`: the client would not wait any longer. */
export type TaskOutcome = "finished" | "gave_way" | "rate_limited" | "failed";

/** Steps on a store that never waits would otherwise keep timers and I/O from running. */
const STEPS_BETWEEN_PAUSES = 16;
const SHORTEST_HOLD_MS = 1000;

/** Runs the tasks of one turn, and puts what became of each in the queue. */
export class Runner<Change> {
  /** The steps written and the tasks ended. */
  progress = 0;
  readonly #settings: Settings<Change>;
  readonly #writer: Writer<Change>;
  readonly #options: RunnerOptions;

  constructor(settings: Settings<Change>, writer: Writer<Change>, options: RunnerOptions) {
    this.#settings = settings;
    this.#writer = writer;
    this.#options = options;
  }

  /** Runs a task until it ends, fails or gives way. Rejects if the store or the lease fails. */
  async run(lane: Lane): Promise<TaskOutcome> {
    try {
      const nextCheckAt = await observeTask(this.#settings, lane, () => this.#readAndWrite(lane));
      this.#finish(lane.entry, nextCheckAt);
      if (this.#options.admission.hasServed(lane)) this.#writer.failures.succeeded("read");
      return "finished";
    } catch (error) {
      if (isStoreFailure(error)) throw error;
      return this.#fail(lane, error);
    }
  }

  #contextFor(lane: Lane): MirrorContext {
    const { now, intervalMs, compareIntervalMs } = this.#settings;
    const { admission, budget, eager } = this.#options;
    const { state, copy, plan } = this.#writer;
    return {
      state,
      signal: lane.signal,
      gate: admission.gateFor(lane),
      copy,
      now,
      intervalMs,
      compareIntervalMs,
      checkRequests: () => intervalMs / budget.checkGapMs,
      lastComparedAt: plan.shown.comparedAt,
      eager,
    };
  }

  /** Writes each of a task's steps. Gives when to do it again, if it is the check. */
  async #readAndWrite(lane: Lane): Promise<number> {
    const { source, now, intervalMs, compareIntervalMs } = this.#settings;
    const writer = this.#writer;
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
      this.#options.onStep();
    }
    return nextCheckAt;
  }

  #finish(entry: Entry, nextCheckAt: number): void {
    const { plan, queue } = this.#writer;
    const now = this.#settings.now();
    this.progress++;
    // It may have dropped rows that were read while it waited, and that must now be loaded again.
    if (entry.priority === "deletion") plan.covered = {};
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

  #fail({ entry, signal }: Lane, error: unknown): TaskOutcome {
    const { queue, failures } = this.#writer;
    if (signal.aborted && error === signal.reason) {
      queue.giveBack(entry);
      return "gave_way";
    }
    if (error instanceof HooksError && error.code === "rate_limited") {
      // The task is not at fault. The client has told the budget how long to wait.
      this.#options.budget.hold(SHORTEST_HOLD_MS);
      failures.report(error);
      queue.giveBack(entry);
      return "rate_limited";
    }
    this.progress++;
    failures.record(queue.get(entry.task) ?? entry, error);
    return "failed";
  }
}
