import type { OnError } from "../errors/report";
import type { Observers } from "../observe/observer";
import type { TransactionalStore } from "../store/contract";
import type { MirrorSource } from "./source";

/** The options that a mirror and a group of mirrors both take. */
export interface SharedMirrorOptions<Tx> {
  /** Holds the position. With `apply`, it is in the same database as the copy. */
  store: TransactionalStore<Tx>;
  /** This copy's own name. Replicas that keep the same copy use the same one. */
  name: string;
  /** The time between checks, which a large source stretches to stay within `checkShare`. Default: five minutes. */
  intervalMs?: number;
  /** The least time between full comparisons, unless an event brings one forward. Default: one day. */
  compareIntervalMs?: number;
  /** The part of the provider's rate limit that checks may use, from 0.01 to 0.8. Default: 0.24. */
  checkShare?: number;
  /** How long the writer's lease outlives a process that died. Default: 20 seconds. */
  leaseMs?: number;
  /** Hears of the errors that the mirror goes on after. Default: a redacted line on `console.error`. */
  onError?: OnError;
  /** Hears of applied changes, deletions and failures, and can wrap each read. Default: none. */
  observer?: Observers;
  /** The clock for the schedule. Positions come from the provider's. Default: `Date.now`. */
  now?: () => number;
}

/**
 * Where changes go: give `apply` or `send`. Each has two minutes.
 *
 * @typeParam Whose - In a group, the member, as a further argument.
 */
export type MirrorTarget<Change, Tx, Whose extends unknown[] = []> =
  | {
      /** Writes changes to the copy, in order and exactly once, through `tx`. It must be synchronous on SQLite. */
      apply: (changes: Change[], tx: Tx, ...member: Whose) => unknown;
      /** Not with `apply`. */
      send?: undefined;
    }
  | {
      /** Writes changes to a copy outside the store's database, at least once and in order for each row. */
      send: (
        changes: Change[],
        context: {
          /** Aborts before another replica can take over. Stop writing when it does. */
          signal: AbortSignal;
        },
        ...member: Whose
      ) => unknown;
      /** Not with `send`. */
      apply?: undefined;
    };

/** The options of {@link createMirror}. */
export type MirrorOptions<Change, Event, Tx> = SharedMirrorOptions<Tx> &
  MirrorTarget<Change, Tx> & {
    /** What to mirror: a client's `source()`. */
    source: MirrorSource<Change, Event>;
  };

/** What a mirror adds to an upsert. Tell someone of a row only if it `isNew` and is no `backfill`. */
export interface MirrorUpsert {
  /** The mirror has not given you this row before, or has deleted it since. */
  isNew: boolean;
  /** It is history: a first load, a newly shared source, or a provider's sync that is still running. */
  backfill: boolean;
}

/** What one `sync` did. */
export interface SyncResult {
  /**
   * `out_of_time` leaves the rest to the next call. So does `rate_limited`, for which `nextDueAt` says when the
   * provider allows it. `busy` means that another replica is the writer.
   */
  outcome: "complete" | "out_of_time" | "rate_limited" | "busy";
  /** The number of changes that `apply` or `send` took. */
  applied: number;
  /** When to call again. A later `notify` makes it due at once. */
  nextDueAt: Date;
}

/** A row, a feed or another read that waits to be tried again. */
export interface MirrorFailure {
  /** Its ids, such as a row's `id`, or a `subject` and `category`. Empty for a read of the whole source. */
  about: Readonly<Record<string, string>>;
  /** The error's code: `change_refused` if your function threw, or `unknown` for another error that is not ours. */
  code: string;
  /** The cause. Of your own errors it has only the name and code. */
  message: string;
  /** The failures in a row. */
  attempts: number;
  /** When the first was. */
  since: Date;
  /** When it is due again. */
  retryAt: Date;
}

/** How a mirror is doing, across all replicas. */
export interface MirrorStatus {
  /**
   * Every change that the provider listed before this time, and every deletion request received before it, has
   * been applied. It stands still while anything is failing, and is `undefined` until the first load has ended.
   */
  lastCompleteAt: Date | undefined;
  /** The same, of the changes that only a comparison finds. */
  lastComparedAt: Date | undefined;
  /** Everything has been looked at since this time, if only through a hint such as FinchNode's snapshot. */
  lastCheckedAt: Date | undefined;
  /** When an event last concerned this source. */
  lastEventAt: Date | undefined;
  /** When a change was last applied. Changes long after the last event suggest that events have stopped. */
  lastChangeAt: Date | undefined;
  /** The last failure, even if it has since been put right. Of your own errors it has only the name and code. */
  lastError: { at: Date; message: string } | undefined;
  /** What is failing now, up to 100 of them: deletions first, and then the oldest. */
  failing: MirrorFailure[];
  /** How many are failing in all. */
  failingCount: number;
  /** A first load that is under way. */
  load:
    | {
        /** When it began. */
        startedAt: Date;
        /** The changes that it has applied. */
        changes: number;
        /** The reads that it has left. FinchNode has one for each subject, and Bottari one in all. */
        readsLeft: number;
      }
    | undefined;
  /** How long the oldest deletion request or end of consent that is not yet applied has waited. */
  oldestDeletionMs: number | undefined;
  /** When there is next something to do. */
  nextDueAt: Date;
}

/** Keeps a copy of yours equal to a provider's data. */
export interface Mirror<Event> {
  /** Records durably that an event needs a read, and returns. Events of other sources are ignored. */
  notify(event: Event): Promise<void>;
  /** Does the work as it falls due, reporting errors and going on. Resolves when the signal aborts. */
  run(options?: {
    /** Stops the loop. */
    signal?: AbortSignal;
    /** How often to look for events that another process recorded. Default: two seconds. */
    pollMs?: number;
  }): Promise<void>;
  /** Does what is due, or else a check. After doing all that it can, it rejects with the first error. */
  sync(options?: {
    /** When to stop reading. What was applied stays applied. Default: one minute. */
    budgetMs?: number;
    /** Ends the call early, as the budget does. */
    signal?: AbortSignal;
  }): Promise<SyncResult>;
  /** Reads the mirror's saved status. */
  status(): Promise<MirrorStatus>;
  /**
   * Forgets the position, so that everything is loaded again, and rows that have gone meanwhile are deleted. If you
   * empty your table, do so before this call, never after it. Deletion requests are remembered. Rejects with
   * `in_progress` while a replica is writing.
   */
  forget(options?: {
    /** Leaves nothing in the store, deletion requests included, to offboard a tenant. */
    everything?: boolean;
  }): Promise<void>;
}
