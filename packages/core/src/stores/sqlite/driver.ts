/** A parameter of a statement. */
export type SqliteValue = string | number | Uint8Array | null;

/**
 * Connects the store to a synchronous SQLite client. It only runs statements and transactions, and lets the
 * client's errors through. Parameters are written `?`.
 *
 * @typeParam Tx - What a callback of `transaction` writes through.
 */
export interface SqliteDriver<Tx> {
  /** What a callback of `transaction` writes through. */
  readonly tx: Tx;
  /** Runs statements that have no parameters. */
  script(sql: string): void;
  /** Runs a write, and gives the number of rows that it changed. */
  run(sql: string, ...values: SqliteValue[]): number;
  /** Runs a query, and gives its rows as objects. A blob may be a `Uint8Array` or an `ArrayBuffer`. */
  all(sql: string, ...values: SqliteValue[]): unknown[];
  /**
   * Runs `task` in a durable transaction, or within one in a savepoint, and rolls back if it throws. If the
   * database is locked it throws at once, and is called again later.
   *
   * @param tables - `own` if the task uses only the store's tables, which exist by then. It may be ignored.
   */
  transaction<T>(task: () => T, tables?: "own" | "any"): T;
  /** Whether a transaction is open. Without it, `tx` cannot refuse writes after a callback's own rollback. */
  isInTransaction?(): boolean;
}

export const SUPPORTED_CLIENTS =
  "`sqliteStore` takes an open database of better-sqlite3, node:sqlite, bun:sqlite or libsql, or " +
  "`fromDurableObject(ctx.storage)`, and not a path. D1, @libsql/client and Bun.SQL have no synchronous " +
  "transactions, so they cannot be used. For an ORM, pass the database that it was given.";
