import type { MirrorSource } from "../source";
import type { MirrorStatus, MirrorTarget, SharedMirrorOptions, SyncResult } from "../types";

/** One source of one tenant. */
export interface MirrorMember {
  /** The tenant, as at an endpoint. A tenant's sources share one rate limit. */
  scope: string;
  /** Your name for the source, such as a data source's id. */
  id: string;
}

/** The options of {@link createMirrorGroup}. */
export type MirrorGroupOptions<Change, Event, Tx> = SharedMirrorOptions<Tx> &
  MirrorTarget<Change, Tx, [member: MirrorMember]> & {
    /** Gives a member's source. It is called for each turn and each of the tenant's events, so keep it cheap. It has ten seconds. */
    source: (member: MirrorMember) => MirrorSource<Change, Event> | Promise<MirrorSource<Change, Event>>;
    /** How many members a replica reads at once. Events and deletions have places of their own. Default: 8. */
    concurrency?: number;
  };

/** The members that need attention, each list cut to the `limit`. */
export interface MirrorGroupStatus {
  /**
   * Those that are more than `staleAfterMs` behind, stalest first. The time that the rate limit needs for a check of
   * a large source does not count. A first load has no `lastCompleteAt`.
   */
  stale: (MirrorMember & { lastCompleteAt: Date | undefined })[];
  /** Those in which something is failing, with the first such thing's error. */
  failing: (MirrorMember & { code: string; message: string; since: Date })[];
  /** How long the oldest unapplied deletion request, revocation or removal of any member has waited. */
  oldestDeletionMs: number | undefined;
  /** When a member is next due. A time long past means that the replicas are not keeping up. */
  nextDueAt: Date | undefined;
}

/** Mirrors of any number of sources, which come and go. */
export interface MirrorGroup<Event> {
  /** Stores a member, whose first load is then due. Adding one twice does nothing. */
  add(member: MirrorMember): Promise<void>;
  /**
   * Offboards a source, or all of a tenant's. It applies the deletion requests that are waiting, and leaves nothing
   * of it in the store. If it rejects or is interrupted, `run` or `sync` finishes the job.
   */
  remove(target: {
    /** The tenant. */
    scope: string;
    /** The source. Default: all of the tenant's. */
    id?: string;
    /** First passes a delete for each row that the copy holds. Default: `false`, or as in an unfinished removal. */
    deleteRows?: boolean;
  }): Promise<void>;
  /** Records durably that an event needs a read, for those of the tenant's sources that it concerns. */
  notify(
    event: Event,
    context: {
      /** The tenant whose event it is. */
      scope: string | undefined;
    },
  ): Promise<void>;
  /** Does the work as it falls due, reporting errors and going on. Resolves when the signal aborts. */
  run(options?: {
    /** Stops the loop. */
    signal?: AbortSignal;
    /** How often to look for work that another process recorded. Default: one second. */
    pollMs?: number;
  }): Promise<void>;
  /** Does what is due. A member's errors go to `onError`; it rejects only if the store fails. */
  sync(options?: {
    /** When to stop reading. What was applied stays applied. Default: one minute. */
    budgetMs?: number;
    /** Ends the call early, as the budget does. */
    signal?: AbortSignal;
  }): Promise<SyncResult>;
  /** Finds the members that are stale or failing, without reading the others. */
  status(options?: {
    /** Default: three times `intervalMs`. */
    staleAfterMs?: number;
    /** The longest that each list gets, up to 1,000. Default: 100. */
    limit?: number;
  }): Promise<MirrorGroupStatus>;
  /** One member's status, or `undefined` if it is no member. */
  statusOf(member: MirrorMember): Promise<MirrorStatus | undefined>;
}
