import type { OnError } from "../errors/report";
import type { TransactionalStore } from "../store/contract";
import type { MirrorSource } from "./source";

/** The options of {@link createMirror}. */
export interface MirrorOptions<Change, Event, Tx> {
  /** What to mirror: a client's `source()`. */
  source: MirrorSource<Change, Event>;
  /** Holds the position, in the same database as the copy. */
  store: TransactionalStore<Tx>;
  /** This copy's own name. Replicas that keep the same copy use the same one. */
  name: string;
  /** Writes changes to the copy, in order, through `tx`. It must be synchronous on SQLite. */
  apply: (changes: Change[], tx: Tx) => unknown;
  /** The time between catch-ups. Default: five minutes. */
  intervalMs?: number;
  /** The time between full comparisons, unless an event brings one forward. Default: one day. */
  compareIntervalMs?: number;
  /** How long the writer's lease outlives a process that died. Default: 20 seconds. */
  leaseMs?: number;
  /** Hears of the errors that `run` goes on after. */
  onError?: OnError;
  /** The clock for the schedule. Positions come from the provider's. Default: `Date.now`. */
  now?: () => number;
}

/** What one {@link Mirror.sync} did. */
export interface SyncResult {
  /** `out_of_time` leaves the rest to the next pass. `busy` means that another replica is the writer. */
  outcome: "complete" | "out_of_time" | "busy";
  /** The number of changes given to `apply`. */
  applied: number;
  /** When to call again. A later `notify` makes it due at once. */
  nextDueAt: Date;
}

/** How a mirror is doing, across all replicas. */
export interface MirrorStatus {
  /** When the copy was last brought fully up to date. `undefined` until the first load has ended. */
  lastCompleteAt: Date | undefined;
  /** When the last full comparison ended. */
  lastComparedAt: Date | undefined;
  /** When an event last concerned this source. */
  lastEventAt: Date | undefined;
  /** When a change was last applied. Changes long after the last event suggest that events have stopped. */
  lastChangeAt: Date | undefined;
  /** The last failure, even if later passes succeeded. Of your own errors it has only the name and code. */
  lastError: { at: Date; message: string } | undefined;
  /** When the next pass is due. */
  nextDueAt: Date;
}

/** Keeps a table of yours equal to a provider's data. */
export interface Mirror<Event> {
  /** Records durably that an event needs a read, and returns. Events of other sources are ignored. */
  notify(event: Event): Promise<void>;
  /** Makes passes as they fall due, reporting errors and going on. Resolves when the signal aborts. */
  run(options?: {
    /** Stops the loop. */
    signal?: AbortSignal;
    /** How often to look for events that another process recorded. Default: two seconds. */
    pollMs?: number;
  }): Promise<void>;
  /** Makes one pass: what is due, or else a catch-up. After doing all that it can, it rejects with the first error. */
  sync(options?: {
    /** When to stop reading. What was applied stays applied. Default: one minute. */
    budgetMs?: number;
    /** Ends the pass early, as the budget does. */
    signal?: AbortSignal;
  }): Promise<SyncResult>;
  /** Reads the mirror's saved status. */
  status(): Promise<MirrorStatus>;
  /**
   * Forgets the position, so that the next pass loads everything again. Empty your table before this call,
   * never after it. Deletion requests are remembered. Rejects with `in_progress` during a pass.
   */
  forget(options?: {
    /** Leaves nothing in the store, deletion requests included, to offboard a tenant. */
    everything?: boolean;
  }): Promise<void>;
}
