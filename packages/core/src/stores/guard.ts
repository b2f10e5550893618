import { errorLabel, HooksError } from "../errors";
import { demand } from "../options";
import type { Store, TransactionalStore } from "./contract";

/** No call to a store waits longer than this. */
export const STORE_TIMEOUT_MS = 10_000;

/** Keeps the driver's message, which names the cause, but not its error, which can hold the query's values. */
export function storeFailure(error: unknown): HooksError {
  if (error instanceof HooksError) return error;
  const cause = `${errorLabel(error)}: ${String(Object(error).message ?? "").slice(0, 200)}`;
  const message = `The store failed (${cause}). Check the database and the client given to the store.`;
  return new HooksError("store_unavailable", message, { status: 503 });
}

export function storeTimeout(): HooksError {
  const message = `The store gave no answer in ${STORE_TIMEOUT_MS} ms. Check that the database is up and not locked.`;
  return new HooksError("store_unavailable", message, { status: 503 });
}

export function endedByCallback(): HooksError {
  const message =
    "The callback of `transaction` committed or rolled back by itself. Throw to roll back; never commit.";
  return new HooksError("transaction_misused", message);
}

/** Bounds a call to a store in time, and turns its failure into a `HooksError`. */
export function guarded<T>(call: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(storeTimeout()), STORE_TIMEOUT_MS);
    (async () => call())()
      .then(resolve, (error) => reject(storeFailure(error)))
      .finally(() => clearTimeout(timer));
  });
}

export function demandStore(store: Store | undefined): void {
  demand(
    typeof store?.claim === "function",
    "`store` must be a store, such as `sqliteStore(db)` or `postgresStore(pool)`, not the database client itself or a promise.",
  );
}

export function demandTransactional<Tx>(
  store: Store,
  feature: string,
): asserts store is TransactionalStore<Tx> {
  demandStore(store);
  if ("transaction" in store) return;
  const message = `${feature} needs a store with transactions, and this one has only claims and state. Use SQLite or PostgreSQL.`;
  throw new HooksError("store_unsupported", message);
}

/** Refuses data that a later release wrote. */
export function demandVersion(what: string, found: number, supported: number): void {
  if (found <= supported) return;
  const message = `${what} has format version ${found}, and this release reads up to ${supported}. Upgrade the @hooks packages.`;
  throw new HooksError("store_version", message, { status: 503 });
}

/** Runs a store's set-up on first use, and again on the next use if it failed. */
export function onFirstUse<T>(setUp: () => Promise<T>): () => Promise<T> {
  let ready: Promise<T> | undefined;
  return () => {
    ready ??= guarded(setUp).catch((error) => {
      ready = undefined;
      throw error;
    });
    return ready;
  };
}
