/** Runs one statement, whose parameters `$1`, `$2` and so on are text or bytes, and gives its rows. */
export type PostgresQuery = (
  text: string,
  values: (string | Uint8Array)[],
  signal?: AbortSignal,
) => Promise<readonly unknown[]>;

/** One transaction, as a driver is to run it. */
export interface PostgresTransaction<Tx> {
  /** Statements with no parameters, to run first. */
  opening: readonly string[];
  /** Runs next. It gives a statement with no parameters, to run last before the commit. */
  run(tx: Tx, query: PostgresQuery): Promise<string>;
  /**
   * Call it for each statement that goes through `tx`, with its text where that is known. It throws once the user's
   * callback has ended, and for a statement that would end the transaction.
   */
  assertOpen(text?: unknown): void;
  /** The server ends the connection if the transaction goes this long without a statement. Default: never. */
  idleTimeoutMs?: number;
  /** Aborts when the transaction is given up. Its connection may be dead, so close that if you can. */
  signal: AbortSignal;
}

/** A connection that is out of its pool. */
export interface PostgresConnection {
  /** Runs one statement on it. */
  query: PostgresQuery;
  /** Gives it back. */
  release(): void;
}

/**
 * Connects the store to a PostgreSQL client. It only runs statements and transactions, and lets the client's
 * errors through. Every column that the store reads is text, and a row may be an object or a list.
 *
 * @typeParam Tx - The client's own handle inside a transaction.
 */
export interface PostgresDriver<Tx> {
  /** Runs one statement on any connection. If `signal` aborts, close that connection if you can. */
  query: PostgresQuery;
  /** Begins, runs the steps and commits. If a step throws, it rolls back and rejects. */
  transaction(steps: PostgresTransaction<Tx>): Promise<void>;
  /** Takes a connection out of the pool. Without it, no connection can be kept for renewing leases. */
  reserve?(): Promise<PostgresConnection>;
  /** The most connections that the client opens. Transactions leave one of them free. Default: 10. */
  poolSize?: number | undefined;
  /**
   * The client waits for a reply in the middle of a statement, where the server's idle limit does not count. The
   * store then ends a connection that stays there. Default: `false`.
   */
  pausesInStatements?: boolean;
}

export const SUPPORTED_CLIENTS =
  "`postgresStore` takes a `pg` Pool, or a driver: `fromPostgresJs(sql)`, `fromPglite(db)`, `fromKysely(db)`, " +
  "`fromDrizzle(db)` or `fromPrisma(client)`. It takes no single Client or connection string. " +
  "For another PostgreSQL client, write a `PostgresDriver`.";

/** Runs the steps inside a transaction that a client has begun, and will end. */
export async function runSteps<Tx>(
  steps: PostgresTransaction<Tx>,
  tx: Tx,
  query: PostgresQuery,
): Promise<void> {
  for (const statement of steps.opening) await query(statement, []);
  await query(await steps.run(tx, query), []);
}
