import type { Task } from "../catch-up/source";
import { encodeValue, type SavedValue } from "../catch-up/state";
import { type Lease, leaseLost } from "../idempotency/lease";
import type { StateEntry, StateWrite } from "../store/contract";
import { settlesWithin } from "../time/clock";
import { AT_ONCE, CommitOrder } from "./commit-order";
import { Copy, type Difference } from "./copy";
import { appliedFact } from "./facts";
import { Failures, type OnTurnError, summaryOf } from "./failures";
import type { Layout } from "./layout";
import { later, type Plan } from "./plan";
import { type Entry, Queue } from "./queue";
import type { Settings } from "./settings";
import type { MirrorStep, Priority, RowKey } from "./source";
import { SourceState } from "./source-state";
import { applyChanges, commit, Refusal, sendChanges } from "./target";
import { deleteUnchanged, wakePages } from "./wakes";
import type { Release } from "./with-lease";

/** The running task that a step comes from. */
export interface Author {
  entry: Entry;
  priority: Priority;
  /** Aborts when the task must give way at once. */
  signal: AbortSignal;
  /** Its rows are about to be deleted, so even a step that has been read is not worth writing. */
  overtaken?: boolean;
}

/** What a step changes besides rows. */
interface Notes {
  update?: Partial<Plan>;
  save?: readonly SavedValue[];
  added?: readonly Entry[];
  removed?: readonly string[];
}

/** Steps that change no row share a commit, until this much is unsaved. */
const MOST_UNSAVED = 500;
/** Deletions of other rows do not wait for a `send` that takes longer than this. */
const SLOW_SEND_MS = 1000;

/** All that the holder of a mirror's lease changes: the copy, its record of it, the queue and the plan. */
export class Writer<Change> {
  applied = 0;
  readonly commits = new CommitOrder();
  readonly plan: Plan;
  readonly queue: Queue;
  readonly copy: Copy<Change>;
  readonly state: SourceState;
  readonly failures: Failures;
  /** Aborts when the lease can no longer be counted on. */
  readonly lost: AbortSignal;
  readonly #settings: Settings<Change>;
  readonly #layout: Layout;
  readonly #lease: Lease;
  readonly #isRunning: (entry: Entry) => boolean;
  /** The wake-ups whose tasks are in the queue. Each is deleted once its task is saved. */
  readonly #takenWakes: StateEntry[] = [];
  #savedPlan: string | null;
  #savedFailing: string | null | undefined;

  constructor(
    settings: Settings<Change>,
    layout: Layout,
    lease: Lease,
    plan: Plan,
    { onError, isRunning }: { onError: OnTurnError; isRunning(entry: Entry): boolean },
  ) {
    const { store, source } = settings;
    this.#settings = settings;
    this.#layout = layout;
    this.#lease = lease;
    this.#isRunning = isRunning;
    this.#savedPlan = encodeValue(plan);
    this.plan = plan;
    this.queue = new Queue(layout.tasks, (task) => source.rulesFor(task));
    this.copy = new Copy(store, layout.rows, plan, {
      effectOf: (change) => source.effectOf(change),
      isSetAside: (row) => this.#isSetAside(row),
    });
    this.state = new SourceState(store, layout.source, () => this.save());
    this.failures = new Failures(settings, plan, this.queue, onError);
    const lost = new AbortController();
    lease.onLost = () => lost.abort(leaseLost());
    this.lost = lost.signal;
  }

  #isSetAside(row: RowKey): boolean {
    const { source } = this.#settings;
    const retry = source.retryOf?.(source.removalOf(row));
    return retry !== undefined && this.queue.get(retry) !== undefined;
  }

  /** Has `commitAll` commit the given writes, the notes, and all that is unsaved. */
  async #commitWith(
    commitAll: (writes: StateWrite[]) => Promise<unknown>,
    others: readonly StateWrite[],
    { update, save = [], added = [], removed = [] }: Notes,
  ): Promise<void> {
    const { plan, queue } = this;
    const parts = [this.state.writesWith(save), queue.writesWith(added, removed)];
    const writes = parts.flatMap((part) => part.writes);
    if (queue.loads === 0) plan.load = undefined;
    else plan.load = { startedAt: this.#settings.now(), rows: 0, ...plan.load, waiting: queue.loads };
    plan.oldestDeletionAt = queue.oldestUrgentAt;
    const savedPlan = encodeValue({ ...plan, ...update });
    const savedFailing = encodeValue(summaryOf(queue));
    if (savedPlan !== this.#savedPlan) writes.push({ key: this.#layout.plan, value: savedPlan });
    const savesFailing = writes.length > 0 && savedFailing !== this.#savedFailing;
    if (savesFailing) writes.push({ key: this.#layout.failing, value: savedFailing });
    await commitAll([...others, ...writes]);
    for (const part of parts) part.done();
    Object.assign(plan, update);
    this.#savedPlan = savedPlan;
    if (savesFailing) this.#savedFailing = savedFailing;
  }

  get hasUnsaved(): boolean {
    return this.queue.unsavedCount + this.state.unsavedCount + this.#takenWakes.length > 0;
  }

  /** Commits whatever is unsaved. */
  save(): Promise<void> {
    return this.#saveWith(async (writes) => {
      if (writes.length > 0) await commit(this.#lease, writes);
    });
  }

  /** The same, with any other writes, as the last commit under the lease. */
  finish(release: Release, others: readonly StateWrite[] = []): Promise<void> {
    return this.#saveWith(release, others);
  }

  #saveWith(commitAll: Release, others: readonly StateWrite[] = []): Promise<void> {
    return this.commits.run(AT_ONCE, async () => {
      const wakes = [...this.#takenWakes];
      await this.#commitWith(commitAll, others, {});
      await deleteUnchanged(this.#settings.store, wakes);
      this.#takenWakes.splice(0, wakes.length);
    });
  }

  /** Queues the tasks that events have left. */
  async takeWakes(): Promise<void> {
    const { store, now } = this.#settings;
    const { queue } = this;
    // Or the same ones would be taken twice.
    if (this.#takenWakes.length > 0) await this.save();
    for await (const wakes of wakePages(store, this.#layout)) {
      if (this.#takenWakes.length > 0) await this.save();
      for (const { key, data, dueAt, at = now(), stored } of wakes) {
        queue.put(queue.entryFor({ key, data }, { dueAt, at }));
        this.#takenWakes.push(stored);
      }
    }
  }

  /** Commits a step. If the target refuses it and the source allows, only the changes at fault are left out. */
  async write(step: MirrorStep<Change>, author: Author): Promise<void> {
    const refusal = await this.#tryStep(step, author);
    if (refusal === undefined) return;
    // A call that hangs is slow to fail, so it must happen twice before it is narrowed down.
    if (!this.#settings.source.retryOf || (refusal.hung && !author.entry.saved.failure)) throw refusal;
    await this.#narrowDown(step.changes, refusal, author);
    await this.#tryStep({ ...step, changes: [] }, author);
  }

  /** Passes a delete for each of the rows. Throws a {@link Refusal} if the target does. */
  removeRows(rows: readonly RowKey[]): Promise<void> {
    const { source } = this.#settings;
    return this.commits.run(AT_ONCE, async () => {
      const difference = await this.copy.differenceOf({ changes: rows.map((row) => source.removalOf(row)) });
      await this.#deliver("deletion", difference, {});
      this.applied += difference.changes.length;
    });
  }

  /** Gives changes to the target, and commits the record of them and the notes with or after that. */
  async #deliver(priority: Priority, difference: Difference<Change>, notes: Notes): Promise<void> {
    const { target, audience } = this.#settings;
    const { changes } = difference;
    const applied = appliedFact(this.#settings, priority, changes);
    const commitOnly = (writes: StateWrite[]): Promise<unknown> => commit(this.#lease, writes);
    if (changes.length === 0) {
      await this.#commitWith(commitOnly, difference.writes, notes);
    } else if ("apply" in target) {
      const commitAll = (writes: StateWrite[]): Promise<void> =>
        applyChanges(target.apply, changes, this.#lease, writes);
      await this.#commitWith(commitAll, difference.writes, notes);
    } else {
      // The target may take the changes and its reply be lost. Whatever these rows become must then be sent.
      await this.#commitWith(commitOnly, difference.doubts(), {});
      const sending = sendChanges(target.send, changes, this.lost);
      await ((await settlesWithin(sending, SLOW_SEND_MS)) ? sending : this.commits.stepAsideFor(sending));
      await this.#commitWith(commitOnly, difference.writes, notes);
    }
    if (applied) audience?.tell(applied);
  }

  async #narrowDown(changes: Change[], refusal: Refusal, author: Author): Promise<void> {
    const { source, now } = this.#settings;
    const [only] = changes;
    if (only !== undefined && changes.length === 1 && source.retryOf) {
      const entry = this.queue.entryFor(source.retryOf(only), { dueAt: 0, at: now() });
      const paused = this.failures.record(entry, refusal, true);
      const effect = source.effectOf(only);
      if (effect.type === "upsert") await this.#tryStep({ changes: [], present: [effect.row] }, author);
      if (paused) throw refusal;
      return;
    }
    const half = changes.length >> 1;
    for (const part of [changes.slice(0, half), changes.slice(half)]) {
      author.signal.throwIfAborted();
      const again = await this.#tryStep({ changes: part }, author);
      if (again) await this.#narrowDown(part, again, author);
    }
  }

  async #tryStep(step: MirrorStep<Change>, author: Author): Promise<Refusal | undefined> {
    try {
      await this.commits.run(author, () => this.#commitStep(step, author));
      return undefined;
    } catch (error) {
      if (error instanceof Refusal) return error;
      throw error;
    }
  }

  async #commitStep(step: MirrorStep<Change>, author: Author): Promise<void> {
    if (author.overtaken) throw author.signal.reason;
    const { source, now } = this.#settings;
    const { plan, queue } = this;
    const difference = await this.copy.differenceOf(step);
    const count = difference.changes.length;
    const added = (step.tasks ?? []).flatMap((task) => this.#followUp(task, author.entry));
    // A row's new change, even one that does nothing, outdates the one that was set aside.
    const outdated = (queue.failing.size > 0 ? step.changes : []).flatMap((change) => {
      const retry = source.retryOf?.(change);
      return (retry && queue.get(retry)?.id) ?? [];
    });
    const update: Partial<Plan> = count > 0 ? { lastChangeAt: now() } : {};
    if (step.covered) update.covered = later(plan.covered, step.covered, plan.coveredFrom);
    const { save = [] } = step;
    const unsaved = queue.unsavedCount + this.state.unsavedCount + save.length + added.length;
    if (count + difference.writes.length + outdated.length === 0 && unsaved <= MOST_UNSAVED) {
      Object.assign(plan, update);
      this.state.put(save);
      for (const entry of added) queue.put(entry);
      return;
    }

    await this.#deliver(author.priority, difference, { update, save, added, removed: outdated });
    if (count === 0) return;
    this.applied += count;
    if (plan.load && author.priority === "load") plan.load.rows += count;
    this.failures.succeeded("write");
  }

  /** Gives no entry if the task is waiting already. */
  #followUp(task: Task, parent: Entry): Entry[] {
    const now = this.#settings.now();
    const queued = this.queue.get(task);
    const isSame = queued && JSON.stringify(queued.task.data) === JSON.stringify(task.data);
    const isWaiting = isSame && !this.#isRunning(queued);
    if (isWaiting && (queued.saved.failure || (!task.afterMs && queued.saved.dueAt <= now))) return [];
    const dueAt = Math.max(
      task.afterMs ? now + task.afterMs : 0,
      queued?.saved.failure ? queued.saved.dueAt : 0,
    );
    // Work that has begun is finished before the next in its class is begun.
    const continues = this.#settings.source.rulesFor(task).priority === parent.priority;
    const { at, place } = parent.saved;
    return [this.queue.entryFor(task, continues ? { dueAt, at, place } : { dueAt, at: now })];
  }
}
