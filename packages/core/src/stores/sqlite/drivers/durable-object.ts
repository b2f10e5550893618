import { assertOption } from "../../../options/values";
import type { SqliteDriver, SqliteValue } from "../driver";

/** The part of a Durable Object's `ctx.storage.sql` that the store uses. */
export interface DurableObjectSql {
  /** Runs statements. */
  exec(sql: string, ...values: unknown[]): { /** Gives every row. */ toArray(): unknown[] };
}

/** The part of a Durable Object's `ctx.storage` that the store uses. */
export interface DurableObjectSqlStorage<Sql extends DurableObjectSql> {
  /** Its SQLite database. */
  sql: Sql;
  /** Runs a transaction, or within one a savepoint. */
  transactionSync<T>(task: () => T): T;
}

/**
 * A driver for a Durable Object that is backed by SQLite. The `tx` is `ctx.storage.sql`. The platform holds
 * back an answer until the writes before it are durable.
 */
export function fromDurableObject<Sql extends DurableObjectSql>(
  storage: DurableObjectSqlStorage<Sql>,
): SqliteDriver<Sql> {
  assertOption(
    typeof storage?.transactionSync === "function" && typeof storage.sql?.exec === "function",
    "`fromDurableObject` takes the `ctx.storage` of a Durable Object that is backed by SQLite.",
  );
  const { sql } = storage;
  const all = (text: string, ...values: SqliteValue[]): unknown[] => sql.exec(text, ...values).toArray();
  return {
    tx: sql,
    script: (text) => void all(text),
    // The cursor's own count of rows written includes those of indexes.
    run: (text, ...values) => all(`${text} RETURNING 1`, ...values).length,
    all,
    transaction: (task) => storage.transactionSync(task),
  };
}
