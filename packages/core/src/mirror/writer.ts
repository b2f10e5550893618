import type { Task } from "../catch-up/source";
import { encodeValue } from "../catch-up/state";
import { HooksError } from "../errors/hooks-error";
import { type Lease, leaseLost } from "../idempotency/lease";
import type { StateWrite } from "../store/contract";
import { encodeKey } from "../store/keys";
import { DueHeap } from "../time/due-heap";
import { Copy, type Difference } from "./copy";
import { appliedFact } from "./facts";
import { Failures, type OnTurnError, summaryOf } from "./failures";
import type { Layout } from "./layout";
import { later, type Plan } from "./plan";
import { type Entry, Queue } from "./queue";
import type { Settings } from "./settings";
import { type MirrorStep, PRIORITIES, type Priority } from "./source";
import { commit, deliver, Refusal } from "./target";

/** The running task that a step comes from. */
export interface Author {
  entry: Entry;
  priority: Priority;
  /** Aborts when the task must give way at once. */
  signal: AbortSignal;
  /** Its rows are about to be deleted, so even a step that has been read is not worth writing. */
  overtaken?: boolean;
}

/** All that the holder of a mirror's lease changes: the copy, its record of it, the queue and the plan. */
export class Writer<Change> {
  applied = 0;
  readonly plan: Plan;
  readonly queue: Queue;
  readonly copy: Copy<Change>;
  readonly failures: Failures;
  /** Aborts when the lease can no longer be counted on. */
  readonly lost: AbortSignal;
  readonly #settings: Settings<Change>;
  readonly #layout: Layout;
  readonly #lease: Lease;
  readonly #isRunning: (entry: Entry) => boolean;
  readonly #waiting = new DueHeap<() => void>();
  #busy = false;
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
    this.copy = new Copy(store, layout.rows, plan, (change) => source.effectOf(change));
    this.failures = new Failures(settings, plan, this.queue, onError);
    const lost = new AbortController();
    lease.onLost = () => lost.abort(leaseLost());
    this.lost = lost.signal;
  }

  /** Commits one at a time, the most urgent first. */
  async #inTurn(priority: Priority, write: () => Promise<void>): Promise<void> {
    if (this.#busy) await new Promise<void>((go) => this.#waiting.push(PRIORITIES.indexOf(priority), go));
    this.#busy = true;
    try {
      await write();
    } finally {
      const next = this.#waiting.pop(Infinity);
      if (next) next();
      else this.#busy = false;
    }
  }

  /** The writes that bring the stored queue and plan up to date, and what to call once they have committed. */
  #bookkeeping(
    update: Partial<Plan>,
    added: readonly Entry[] = [],
    removed: readonly string[] = [],
  ): { writes: StateWrite[]; done(): void } {
    const { plan, queue } = this;
    const { writes, done } = queue.writesWith(added, removed);
    if (queue.loads === 0) plan.load = undefined;
    else plan.load = { startedAt: this.#settings.now(), rows: 0, ...plan.load, waiting: queue.loads };
    plan.oldestDeletionAt = [...queue.urgent].reduce<number | undefined>(
      (oldest, { saved }) => Math.min(oldest ?? Infinity, saved.at),
      undefined,
    );
    const savedPlan = encodeValue({ ...plan, ...update });
    const savedFailing = encodeValue(summaryOf(queue));
    if (savedPlan !== this.#savedPlan) writes.push({ key: this.#layout.plan, value: savedPlan });
    if (writes.length > 0 && savedFailing !== this.#savedFailing)
      writes.push({ key: this.#layout.failing, value: savedFailing });
    return {
      writes,
      done: () => {
        done();
        Object.assign(plan, update);
        this.#savedPlan = savedPlan;
        if (writes.length > 0) this.#savedFailing = savedFailing;
      },
    };
  }

  /** Commits the queue and the plan, if they have changed, and any other writes. */
  save(others: readonly StateWrite[] = []): Promise<void> {
    return this.#inTurn("deletion", async () => {
      const { writes, done } = this.#bookkeeping({});
      if (writes.length + others.length > 0) await commit(this.#lease, [...writes, ...others]);
      done();
    });
  }

  /** Commits a step. If the target refuses it and the source allows, only the changes at fault are left out. */
  async write(step: MirrorStep<Change>, author: Author): Promise<void> {
    const refusal = await this.#tryStep(step, author);
    if (refusal === undefined) return;
    // A call that hangs costs minutes, so it must happen twice before it is narrowed down.
    const hung = refusal.error instanceof HooksError && refusal.error.code === "handler_timeout";
    if (!this.#settings.source.retryOf || (hung && !author.entry.saved.failure)) throw refusal;
    await this.#narrowDown(step.changes, refusal, author);
    await this.#tryStep({ ...step, changes: [] }, author);
  }

  /** Passes a delete for each row that the copy holds, and gives their number. */
  async removeAllRows(): Promise<number> {
    const { source } = this.#settings;
    for await (const { rows } of this.copy.unseen([], Infinity)) {
      const difference = await this.copy.differenceOf({
        changes: rows.map(({ row }) => source.removalOf(row)),
      });
      await this.#deliver("deletion", difference, difference.writes);
      this.applied += difference.changes.length;
    }
    return this.applied;
  }

  async #deliver(
    priority: Priority,
    difference: Difference<Change>,
    writes: readonly StateWrite[],
  ): Promise<void> {
    const { target, audience } = this.#settings;
    const applied = appliedFact(this.#settings, priority, difference.changes);
    await deliver(target, this.#lease, this.lost, difference, writes);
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
      await this.#inTurn(author.priority, () => this.#commitStep(step, author));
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
    const saved = new Map(
      step.save?.map(([key, value]) => [this.#layout.source + encodeKey(key), encodeValue(value)]),
    );
    const added = (step.tasks ?? []).flatMap((task) => this.#followUp(task, author.entry));
    // A row's new change, even one that does nothing, outdates the one that was set aside.
    const outdated = (queue.failing.size > 0 ? step.changes : []).flatMap((change) => {
      const retry = source.retryOf?.(change);
      return (retry && queue.get(retry)?.id) ?? [];
    });
    const update: Partial<Plan> = count > 0 ? { lastChangeAt: now() } : {};
    if (step.covered) update.covered = later(plan.covered, step.covered, plan.coveredFrom);
    if (count + difference.writes.length + saved.size + added.length + outdated.length === 0) {
      Object.assign(plan, update);
      return;
    }

    const { writes, done } = this.#bookkeeping(update, added, outdated);
    const state = [...saved].map(([key, value]) => ({ key, value }));
    await this.#deliver(author.priority, difference, [...difference.writes, ...state, ...writes]);
    done();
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
