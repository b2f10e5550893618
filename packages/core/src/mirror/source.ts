import type { Source, Step, Task } from "../catch-up/source";
import type { SavedState } from "../catch-up/state";
import type { HooksError } from "../errors/hooks-error";
import type { RequestGate } from "../http/gate";
import type { Clock } from "../time/clock";

/** The classes of work, most urgent first. */
export const PRIORITIES = ["deletion", "revocation", "search", "event", "load", "check"] as const;

/**
 * A class of work. The first two go ahead of everything; the others share what is left.
 *
 * - `deletion`: a deletion request. It should need no request, so that nothing can hold it up.
 * - `revocation`: consent has ended.
 * - `search`: the timed look for what no event told of.
 * - `event`: a read that an event asked for.
 * - `load`: a first load.
 * - `check`: the rolling check, which is held to `checkShare` of the rate limit.
 */
export type Priority = (typeof PRIORITIES)[number];

/** Names a row. The parts before the last name the groups that it is in. */
export type RowKey = readonly string[];

/** How a mirror schedules a task. */
export interface TaskRules {
  /** Its class of work. */
  priority: Priority;
  /** The group of rows that it may change, `[]` for all. Tasks whose groups overlap never run together. */
  rows?: RowKey;
  /** What it is about, in ids, for `status()` and errors. */
  about?: Readonly<Record<string, string>>;
  /** It waits until nothing of its class, or of a more urgent one, is due or running, and gives way to its class. */
  last?: boolean;
}

/** Up to when a source's steps have covered its data, on the context's clock. See `MirrorStatus`. */
export interface Coverage {
  /** Everything has been looked at, if only by a hint. */
  checkedAt?: number | undefined;
  /** Every change that the provider listed has been yielded. */
  completeAt?: number | undefined;
  /** So has every change that only a comparison finds. */
  comparedAt?: number | undefined;
  /** The check had got as far as the rate limit allows for a source of this size. Default: `completeAt`. */
  onPaceAt?: number | undefined;
}

/** A step of a mirror's read. All of it commits in one transaction, which it may share with later steps. */
export interface MirrorStep<Change> extends Step<Change> {
  /** Tasks that follow from it. */
  tasks?: readonly Task[];
  /** Rows that exist but give no change. They count as seen. */
  present?: readonly RowKey[];
  /** Rows that the listing with this mark did not show. If a later one does not either, they are gone. */
  missed?: { mark: number; rows: readonly RowKey[] };
  /** The mirror shows it in its status once nothing is failing. */
  covered?: Coverage;
  /** For `CHECK`: when to do it again. Default: `intervalMs` after it began. */
  nextCheckAt?: number;
  /** Something to report that does not fail the task. */
  problem?: HooksError;
}

/** A row that the copy holds and a listing did not show. */
export interface UnseenRow {
  /** The row. */
  row: RowKey;
  /** The `tag` of its last upsert. */
  tag: string | undefined;
  /** An earlier listing did not show it either, and nothing has since. */
  missedBefore: boolean;
}

/** What the mirror knows of the rows in the copy. */
export interface CopyView {
  /** Whether the copy holds each row: `doubtful` if a listing missed it, or its last change may not have arrived. */
  holds(rows: readonly RowKey[]): Promise<("yes" | "no" | "doubtful")[]>;
  /** Begins a listing, and gives its mark. Save the mark in the listing's first step. */
  newMark(): number;
  /** The rows of a group that no step has had since a mark, by pages. Pass a page's `next` to go on after it. */
  unseen(group: RowKey, mark: number, after?: string): AsyncIterable<{ rows: UnseenRow[]; next: string }>;
}

/** What a mirror's read works with. */
export interface MirrorContext {
  /** What earlier steps saved. */
  state: SavedState & {
    /** Reads several values with one query. */
    getMany<Value>(keys: readonly (readonly string[])[]): Promise<(Value | undefined)[]>;
  };
  /** Aborts when the task must give way. It is called again later, so save progress on the way. */
  signal: AbortSignal;
  /** The task's share of the rate limit. Give it to each request. */
  gate: RequestGate;
  /** The rows in the copy. */
  copy: CopyView;
  /** The mirror's clock. */
  now(): number;
  /** The mirror's option. */
  intervalMs: number;
  /** The mirror's option. */
  compareIntervalMs: number;
  /** The requests that the rolling check may make in `intervalMs`. Endless while no limit is known. */
  checkRequests(): number;
  /** As in the mirror's status. */
  lastComparedAt: number | undefined;
  /** A caller of `sync` is waiting, so do not put a read off to merge it with later ones. */
  eager: boolean;
}

/**
 * What a change does to the copy, so that the mirror can leave out those that do nothing.
 *
 * - `upsert`: left out if `content` is what the row was last given. The mirror sets the change's `isNew`.
 *   `tag` is a short note that is kept with the row.
 * - `delete`: left out if the copy does not hold the row.
 * - `drop`: drops the rows of a group, and is always applied.
 */
export type RowEffect =
  | { type: "upsert"; row: RowKey; content: string; tag?: string | undefined }
  | { type: "delete"; row: RowKey }
  | { type: "drop"; group: RowKey };

/** What a mirror needs from a provider. Get one from a client's `source()`. */
export interface MirrorSource<Change, Event> extends Source<Change, MirrorContext, MirrorStep<Change>> {
  /** Stands for the options that choose what is read. When it changes, the copy no longer counts as complete. */
  selection?: string;
  /** The requests in flight at once. Default: 1. */
  concurrency?: number;
  /** The client's clock, for waits on the rate limit. */
  clock?: Clock | undefined;
  /** The requests a minute to pace the rolling check by, if the provider states no limit. Default: endless. */
  assumedLimit?: number;
  /** The tasks that an event calls for; none if it concerns another source or provider. */
  tasksFor(event: Event): readonly Task[] | Promise<readonly Task[]>;
  /** How to schedule a task. */
  rulesFor(task: Task): TaskRules;
  /** Describes a change. */
  effectOf(change: Change): RowEffect;
  /** The change that takes a row out of the copy when its source is removed from a group. */
  removalOf(row: RowKey): Change;
  /**
   * The task that yields a row's change again, with the same key for all changes of one row. With it, a change
   * that is refused is set aside alone. Without it the whole task waits, which keeps its changes in order.
   */
  retryOf?(change: Change): Task;
  /** What `forget()` leaves of a saved value. Default: nothing. */
  afterForget?(key: string[], value: unknown): unknown;
}
