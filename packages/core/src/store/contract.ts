/** Asks for the lease on one key. */
export interface ClaimRequest {
  /** Printable ASCII with no spaces, at most 2,000 characters. So is every key in this contract. */
  key: string;
  /** Identifies this holder from now on. */
  token: string;
  /** How long the lease lasts, on the store's clock. */
  leaseMs: number;
}

/**
 * `claimed`: the key was free, released, lapsed or expired, and is now the caller's. `done`: it was
 * completed and has not expired. `busy`: another holder has it, or it is an unfinished inbox event.
 */
export type ClaimResult = "claimed" | "busy" | "done";

/** A holder's change to its own claim. It applies only while `token` still holds a running claim. */
export interface Settlement {
  /** The claim's key. */
  key: string;
  /** The holder's token. */
  token: string;
  /** `running` renews, `pending` releases, `done` completes, and `dead` makes a dead letter. */
  to: "running" | "pending" | "done" | "dead";
  /** From now: the end of the lease, the next attempt, or the expiry of a completed id. */
  afterMs: number;
  /** Inbox only. With `pending` or `dead`, replaces the stored error, which is JSON text. `done` always erases it. */
  error?: string;
  /** Inbox only. With `done`, keeps the body, which is otherwise erased. */
  keepBody?: boolean;
  /** Inbox only. With `pending`, gives back the attempt and the place in line: the handler never started. */
  unstarted?: boolean;
  /** Inbox only. With `unstarted`, raises `lapses` to 1 if it is 0, so that the next holder splits its batch. */
  fromFailedBatch?: boolean;
}

/** One write to keyed state. */
export interface StateWrite {
  /** The key. */
  key: string;
  /** The new value, which is JSON text, or `null` to delete it. */
  value: string | null;
  /** Compare-and-set: the value that must be there now, or `null` for none. Omit it to write regardless. */
  expect?: string | null;
}

/** One entry of keyed state. */
export interface StateEntry {
  /** The key. */
  key: string;
  /** The value. */
  value: string;
}

/**
 * Claims and keyed state: enough for `once`, a receiver and saved positions. Each method is atomic
 * per key, and a call has distinct keys: for claims and events, at most 1,000. Leases, backoff, batching and
 * time limits are done above the store; a `signal` aborts when its call has run out of time, so that the
 * store can drop the connection. Check an implementation with `storeConformance` from `@hooks/core/testing`.
 */
export interface Store {
  /** Gives one result per request, in order. */
  claim(requests: readonly ClaimRequest[], signal?: AbortSignal): Promise<ClaimResult[]>;
  /** Gives, in order, whether each token still held its claim. A lapsed lease holds until it is taken. */
  settle(settlements: readonly Settlement[], signal?: AbortSignal): Promise<boolean[]>;
  /** Deletes up to `limit` expired ids and long-abandoned claims, and gives their number. */
  prune(limit: number, signal?: AbortSignal): Promise<number>;
  /** Gives each key's value in order, or `null`. */
  readState(keys: readonly string[], signal?: AbortSignal): Promise<(string | null)[]>;
  /** Gives up to `limit` entries whose keys start with `prefix` and sort after `after`, in byte order. */
  listState(prefix: string, after: string, limit: number, signal?: AbortSignal): Promise<StateEntry[]>;
  /** Makes all of the writes, or none and gives `false` if an `expect` fails. */
  writeState(writes: readonly StateWrite[], signal?: AbortSignal): Promise<boolean>;
  /**
   * Called for each lease. A store that shares a pool with the application keeps a connection for renewals
   * until every function that it gave has been called.
   */
  reserve?(): () => void;
}

/** An event to put in the inbox. */
export interface NewEvent {
  /** The claim's key. */
  key: string;
  /** The inbox that it belongs to. */
  queue: string;
  /** The verified body. */
  body: Uint8Array;
  /** Events that share this never run at the same time. It starts with the queue's name and a slash. */
  orderKey: string | null;
  /** Whose event it is. Tenants take turns. Like a key, it is printable ASCII with no spaces. */
  tenant?: string | undefined;
  /** The context of the delivery's trace, in the same characters. It is erased with the body. */
  trace?: string | undefined;
  /** Someone wants to hear whether it was a duplicate. */
  isObserved?: boolean;
}

/** Asks for the leases on due events. */
export interface TakeRequest {
  /** The inbox to take from. */
  queue: string;
  /** Identifies the holder of every event taken. */
  token: string;
  /** How long the leases last. */
  leaseMs: number;
  /** The most events to take. */
  limit: number;
  /** The most events of one `orderKey` to take. Default: 1. */
  perKey?: number;
}

/** An event whose lease the caller now holds. */
export interface TakenEvent {
  /** The claim's key. */
  key: string;
  /** The verified body. */
  body: Uint8Array;
  /** Attempts so far, this one included. */
  attempts: number;
  /** How many times it was taken from a holder whose lease had lapsed, since one last reported a failure. */
  lapses: number;
  /** When it was stored or last replayed, in milliseconds since the Unix epoch. */
  receivedAtMs: number;
  /** What it was stored with. */
  trace?: string | undefined;
}

/** What one take gave. */
export interface TakenEvents extends Array<TakenEvent> {
  /** The store stopped at a limit of its own, so the worker should ask again at once. */
  more?: boolean;
}

/** An event whose body the inbox still holds. */
export interface StoredEvent extends TakenEvent {
  /** `done` appears only for a completed event that kept its body. */
  status: "pending" | "running" | "done" | "dead";
  /** The last failure. */
  error: string | null;
}

/** Selects events whose bodies are still held. Every condition given must hold. */
export interface EventQuery {
  /** The inbox to look in. */
  queue: string;
  /** Only this key. */
  key?: string;
  /** Only events with this status. */
  status?: StoredEvent["status"];
  /** Only events whose body or error contains this ASCII text. */
  containing?: string;
  /** Only keys that sort after this one. */
  after: string;
  /** The most events to give. */
  limit: number;
}

/**
 * An operator's change to events. `replay` makes a dead or kept event pending, with no attempts.
 * `discard` completes a dead or kept event, erasing its body and error; `purge` does so whatever its
 * status. Both keep the id for `retentionMs`. `erase_error` does only that.
 */
export type EventEdit =
  { action: "replay" | "erase_error" } | { action: "discard" | "purge"; retentionMs: number };

/** The size of one inbox. */
export interface QueueCounts {
  /** Events that are neither running nor finished. */
  pending: number;
  /** Events that a worker could take now, lapsed leases included. */
  due: number;
  /** Events under a lease. */
  running: number;
  /** Dead letters. */
  dead: number;
  /** The age of the oldest pending event, or `null` with none. */
  oldestPendingMs: number | null;
}

/** A transaction that ends with settlements. */
export interface TransactionRequest<Tx, Result> {
  /** The user's writes. Once it has ended, `tx` must refuse any more. */
  run(tx: Tx): Result;
  /** Commit with them. If any token no longer holds its claim, everything rolls back. */
  settlements: readonly Settlement[];
  /** State that commits with them. These writes have no `expect`. */
  writes: readonly StateWrite[];
  /** Aborts when the transaction should be given up, and at the latest before a lease can pass to another. */
  signal?: AbortSignal;
}

/**
 * A store that also has the inbox and transactions, and so can hold a mirror.
 *
 * @typeParam Tx - The driver's own handle inside a transaction.
 */
export interface TransactionalStore<Tx> extends Store {
  /**
   * Commits each event unless its key is in the inbox already, or completed and not expired. A key
   * that a receiver has claimed but not completed gains the body and keeps its lease.
   * Gives the keys that it left out, which it may skip if no event `isObserved`.
   */
  enqueue(events: readonly NewEvent[], signal?: AbortSignal): Promise<string[]>;
  /**
   * Leases due events, counting an attempt on each. Tenants take turns, and otherwise the longest due go first.
   * Events of one `orderKey` are given oldest first, and only while no other of that key runs.
   */
  take(request: TakeRequest, signal?: AbortSignal): Promise<TakenEvents>;
  /** Gives the matching events in key order. */
  findEvents(query: EventQuery, signal?: AbortSignal): Promise<StoredEvent[]>;
  /** Gives whether the key was completed and has not expired. It changes nothing. */
  isCompleted(key: string, signal?: AbortSignal): Promise<boolean>;
  /** Changes those of the events that the action applies to, and gives their number. */
  editEvents(keys: readonly string[], edit: EventEdit, signal?: AbortSignal): Promise<number>;
  /** Counts one inbox's events. */
  countEvents(queue: string, signal?: AbortSignal): Promise<QueueCounts>;
  /** Gives the callback's result once committed, or `undefined` if the claim was lost. Its errors pass through. */
  transaction<Result>(
    request: TransactionRequest<Tx, Result>,
  ): Promise<{ result: Awaited<Result> } | undefined>;
}

/** A claim with no event that nobody has touched for this long is garbage. */
export const ABANDONED_AFTER_MS = 86_400_000;

/** An event that waits behind its key is looked at again after this long, even if nothing wakes it. */
export const RECHECK_WAITING_MS = 600_000;
