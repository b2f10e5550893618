import { HooksError } from "../errors/hooks-error";
import type { Report } from "../errors/report";
import { assertOption } from "../options/values";
import { batched } from "./batch";
import type {
  EventEdit,
  EventQuery,
  NewEvent,
  QueueCounts,
  Settlement,
  StateEntry,
  StateWrite,
  Store,
  StoredEvent,
  TakenEvents,
  TakeRequest,
  TransactionalStore,
  TransactionRequest,
} from "./contract";
import { Pruner } from "./pruner";
import { withStoreTimeLimit } from "./time-limit";

type Claim = { token: string } | "busy" | "done";

const keyOf = (item: { key: string }): string => item.key;

/**
 * A store as the rest of core sees it. Every call has a time limit and fails with a `HooksError`, and
 * concurrent writes share a statement, whichever endpoint makes them.
 */
export class WrappedStore<Tx = unknown> {
  readonly #store: TransactionalStore<Tx>;
  readonly #pruner = new Pruner((limit) => withStoreTimeLimit((signal) => this.#store.prune(limit, signal)));

  constructor(store: Store) {
    this.#store = store as TransactionalStore<Tx>;
  }

  readonly claim = batched(
    async (wanted: { key: string; leaseMs: number }[]): Promise<Claim[]> => {
      // The keys of a batch differ, so one token serves them all.
      const token = crypto.randomUUID();
      const requests = wanted.map(({ key, leaseMs }) => ({ key, token, leaseMs }));
      const results = await withStoreTimeLimit((signal) => this.#store.claim(requests, signal));
      const held = { token };
      return results.map((result) => (result === "claimed" ? held : result));
    },
    { key: keyOf, repeat: (first) => (first === "done" ? first : "busy") },
  );

  readonly settle = batched(
    (settlements: Settlement[]) => withStoreTimeLimit((signal) => this.#store.settle(settlements, signal)),
    { key: keyOf },
  );

  /** Gives whether the event is new. */
  readonly enqueue = batched<NewEvent, boolean>(
    async (events) => {
      const known = new Set(await withStoreTimeLimit((signal) => this.#store.enqueue(events, signal)));
      return events.map(({ key }) => !known.has(key));
    },
    { key: keyOf, repeat: () => false, bytes: (event) => event.body.length },
  );

  /** For writes with no `expect`, which can share a call. The last of a key wins. */
  readonly overwriteState = batched<readonly StateWrite[], unknown>(async (groups) => {
    const latest = new Map(groups.flat().map((write) => [write.key, write]));
    await this.writeState([...latest.values()]);
    return [];
  });

  readState(keys: readonly string[]): Promise<(string | null)[]> {
    return withStoreTimeLimit((signal) => this.#store.readState(keys, signal));
  }

  listState(prefix: string, after: string, limit: number): Promise<StateEntry[]> {
    return withStoreTimeLimit((signal) => this.#store.listState(prefix, after, limit, signal));
  }

  writeState(writes: readonly StateWrite[]): Promise<boolean> {
    return withStoreTimeLimit((signal) => this.#store.writeState(writes, signal));
  }

  take(request: TakeRequest): Promise<TakenEvents> {
    return withStoreTimeLimit((signal) => this.#store.take(request, signal));
  }

  findEvents(query: EventQuery): Promise<StoredEvent[]> {
    return withStoreTimeLimit((signal) => this.#store.findEvents(query, signal));
  }

  isCompleted(key: string): Promise<boolean> {
    return withStoreTimeLimit((signal) => this.#store.isCompleted(key, signal));
  }

  editEvents(keys: readonly string[], edit: EventEdit): Promise<number> {
    return withStoreTimeLimit((signal) => this.#store.editEvents(keys, edit, signal));
  }

  countEvents(queue: string): Promise<QueueCounts> {
    return withStoreTimeLimit((signal) => this.#store.countEvents(queue, signal));
  }

  /** The request's signal bounds it, since the time that it takes is the user's. */
  transaction<Result>(
    request: TransactionRequest<Tx, Result>,
  ): Promise<{ result: Awaited<Result> } | undefined> {
    this.assertTransactional("`transaction`");
    return this.#store.transaction(request);
  }

  /** Asks the store to keep a connection for renewals, until the function that this gives is called. */
  reserve(): (() => void) | undefined {
    return this.#store.reserve?.();
  }

  pruneIfDue(completions: number, report: Report): Promise<void> | undefined {
    return this.#pruner.pruneIfDue(completions, report);
  }

  assertTransactional(feature: string): void {
    if ("transaction" in this.#store) return;
    const message = `${feature} needs a store with transactions, and this one has only claims and state. Use SQLite or PostgreSQL.`;
    throw new HooksError("store_unsupported", message);
  }
}

const wrappers = new WeakMap<Store, unknown>();

/** Checks the `store` option, and gives the one wrapper that all of its users share. */
export function wrapStore<Tx = unknown>(store: Store | TransactionalStore<Tx>): WrappedStore<Tx> {
  assertOption(
    typeof store?.claim === "function",
    "`store` must be a store, such as `sqliteStore(db)` or `postgresStore(pool)`, not the database client itself or a promise.",
  );
  if (!wrappers.has(store)) wrappers.set(store, new WrappedStore(store));
  return wrappers.get(store) as WrappedStore<Tx>;
}
