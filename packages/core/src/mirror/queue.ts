import type { Task } from "../catch-up/source";
import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import { DueHeap } from "../time/due-heap";
import { isUrgent } from "./admission";
import { PRIORITIES, type Priority, type TaskRules } from "./source";

export interface Failure {
  attempts: number;
  since: number;
  code: string;
  message: string;
  /** The task stands for one row's change, which was refused. */
  setAside?: boolean | undefined;
}

/** What is stored of a task. */
export interface Saved {
  data?: unknown;
  dueAt: number;
  /** When it was first asked for. */
  at: number;
  /** Its place in line within its class. */
  place: number;
  failure?: Failure | undefined;
}

/** A queued task. It never changes: a change makes a new one, and the old one is then stale. */
export interface Entry extends TaskRules {
  id: string;
  task: Task;
  saved: Saved;
}

/** A mirror's tasks. Only the holder of the lease uses it. Changes are stored with the next commit. */
export class Queue {
  readonly failing = new Set<Entry>();
  readonly urgent = new Set<Entry>();
  /** The number of tasks of first loads. */
  loads = 0;
  readonly #prefix: string;
  readonly #rulesFor: (task: Task) => TaskRules;
  readonly #entries = new Map<string, Entry>();
  readonly #unsaved = new Set<string>();
  readonly #later = new DueHeap<Entry>();
  /** Tasks that have failed wait apart, because a pause holds them back. */
  readonly #retries = new DueHeap<Entry>();
  readonly #due = new Map(PRIORITIES.map((priority) => [priority, new DueHeap<Entry>()]));
  #nextPlace = 0;

  constructor(prefix: string, rulesFor: (task: Task) => TaskRules) {
    this.#prefix = prefix;
    this.#rulesFor = rulesFor;
  }

  async load(store: WrappedStore): Promise<void> {
    for await (const page of statePages(store, this.#prefix)) {
      for (const { key, value } of page) {
        const saved = decodeValue<Saved>(value);
        this.#nextPlace = Math.max(this.#nextPlace, saved.place + 1);
        this.put(this.#entryOf(decodeKey(key.slice(this.#prefix.length)), saved));
      }
    }
    this.#unsaved.clear();
  }

  #entryOf(key: readonly string[], saved: Saved): Entry {
    const task = { key, data: saved.data };
    return { ...this.#rulesFor(task), id: encodeKey(key), task, saved };
  }

  get(task: Task): Entry | undefined {
    return this.#entries.get(encodeKey(task.key));
  }

  isCurrent(entry: Entry): boolean {
    return this.#entries.get(entry.id) === entry;
  }

  all(): Iterable<Entry> {
    return this.#entries.values();
  }

  /** Makes an entry, for `put`. It keeps the place and the failures of the one that it would replace. */
  entryFor(task: Task, values: Pick<Saved, "dueAt" | "at"> & Partial<Saved>): Entry {
    const before = this.get(task)?.saved;
    const at = Math.min(values.at, before?.at ?? Infinity);
    const place = values.place ?? before?.place ?? this.#nextPlace++;
    return this.#entryOf(task.key, { failure: before?.failure, ...values, data: task.data, at, place });
  }

  /** An entry that is not put in line is stored, but not started in this turn. */
  put(entry: Entry, inLine = true): void {
    this.remove(entry.id);
    this.#entries.set(entry.id, entry);
    this.#unsaved.add(entry.id);
    if (entry.saved.failure) this.failing.add(entry);
    if (isUrgent(entry.priority)) this.urgent.add(entry);
    if (entry.priority === "load" && !entry.last) this.loads++;
    if (inLine) this.giveBack(entry);
  }

  change(entry: Entry, values: Partial<Saved>): void {
    this.put({ ...entry, saved: { ...entry.saved, ...values } });
  }

  remove(id: string): void {
    const entry = this.#entries.get(id);
    if (entry === undefined) return;
    this.#entries.delete(id);
    this.#unsaved.add(id);
    this.failing.delete(entry);
    this.urgent.delete(entry);
    if (entry.priority === "load" && !entry.last) this.loads--;
  }

  /** Returns an entry that `take` gave to its place in line. */
  giveBack(entry: Entry): void {
    const { failure, dueAt } = entry.saved;
    (failure && !isUrgent(entry.priority) ? this.#retries : this.#later).push(dueAt, entry);
  }

  /** Lines up the tasks that have fallen due, and gives when the next will. */
  lineUp(now: number, withRetries: boolean): number {
    let nextAt = Infinity;
    for (const waiting of withRetries ? [this.#later, this.#retries] : [this.#later]) {
      for (let entry = waiting.pop(now); entry; entry = waiting.pop(now)) {
        this.#putInLine(entry);
      }
      nextAt = Math.min(nextAt, waiting.nextAt ?? Infinity);
    }
    return nextAt;
  }

  /** Takes a class's first task in line. It stays in the queue until it is removed. */
  take(priority: Priority): Entry | undefined {
    const line = this.#due.get(priority);
    for (let entry = line?.pop(Infinity); entry; entry = line?.pop(Infinity)) {
      if (this.isCurrent(entry)) return entry;
    }
    return undefined;
  }

  hasInLine(priority: Priority): boolean {
    const entry = this.take(priority);
    if (entry) this.#putInLine(entry);
    return entry !== undefined;
  }

  #putInLine(entry: Entry): void {
    this.#due.get(entry.priority)?.push(entry.last ? Infinity : entry.saved.place, entry);
  }

  /** When the oldest deletion request or revocation arrived. */
  get oldestUrgentAt(): number | undefined {
    let oldest: number | undefined;
    for (const { saved } of this.urgent) oldest = Math.min(oldest ?? Infinity, saved.at);
    return oldest;
  }

  get unsavedCount(): number {
    return this.#unsaved.size;
  }

  /** The writes for the unsaved changes and for `added`. Call `done` once they have committed, to queue those. */
  writesWith(added: readonly Entry[], removed: readonly string[]): { writes: StateWrite[]; done(): void } {
    const written = new Map([...this.#unsaved].map((id) => [id, this.#entries.get(id)]));
    for (const id of removed) written.set(id, undefined);
    for (const entry of added) written.set(entry.id, entry);
    return {
      writes: [...written].map(([id, entry]) => ({
        key: this.#prefix + id,
        value: encodeValue(entry?.saved ?? null),
      })),
      done: () => {
        for (const id of removed) this.remove(id);
        for (const entry of added) this.put(entry);
        for (const [id, entry] of written) if (this.#entries.get(id) === entry) this.#unsaved.delete(id);
      },
    };
  }
}
