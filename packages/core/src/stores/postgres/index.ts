/**
 * The store for many machines, on `pg`, postgres.js, PGlite, Kysely, Drizzle or Prisma. It works behind
 * PgBouncer in transaction mode.
 *
 * @example
 * ```ts
 * import { once } from "@hooks/core";
 * import { postgresStore } from "@hooks/core/postgres";
 * import pg from "pg";
 *
 * const store = postgresStore(new pg.Pool({ connectionString: process.env.DATABASE_URL }));
 * await once(store, "credit:42", ({ transaction }) =>
 *   transaction((tx) => tx.query("UPDATE accounts SET credit = credit + 10 WHERE id = $1", [42])),
 * );
 * ```
 *
 * @module
 */
import { refuseUnknownOptions } from "../../options/names";
import { assertOption, wholeNumber } from "../../options/values";
import type { TransactionalStore } from "../../store/contract";
import { Database } from "./database";
import { type PostgresDriver, SUPPORTED_CLIENTS } from "./driver";
import { fromPg } from "./drivers/pg";
import { isPgPool, type PostgresClient, type PostgresPool } from "./drivers/pg-pool";
import { DEFAULT_SCHEMA } from "./migrate";
import { storeOn } from "./statements";

export type {
  PostgresConnection,
  PostgresDriver,
  PostgresQuery,
  PostgresTransaction,
} from "./driver";
export { type DrizzleDatabase, fromDrizzle } from "./drivers/drizzle";
export { fromKysely, type KyselyDatabase } from "./drivers/kysely";
export type { OrmOptions } from "./drivers/orm";
export { fromPglite, type PgliteDatabase } from "./drivers/pglite";
export { fromPostgresJs, type PostgresJsClient } from "./drivers/postgres-js";
export { fromPrisma, type PrismaDatabase } from "./drivers/prisma";
export { postgresSchemaSql } from "./migrate";
export type { PostgresClient, PostgresPool };

/** The options of {@link postgresStore}. */
export interface PostgresStoreOptions {
  /** The schema that holds the store's tables and routines. Default: `hooks`. */
  schema?: string;
  /** How long a statement in your `transaction` waits for a lock. Default: 5,000. */
  lockTimeoutMs?: number;
  /** How long your `transaction` may go without a statement before the server ends it. Default: 10,000. */
  idleTimeoutMs?: number;
}

/**
 * Keeps claims, the inbox and state in a schema of their own, which it makes or upgrades on first use. All
 * times are the database's. It keeps one of the pool's connections while it holds leases, so give it three or more.
 *
 * @param pool - A `pg` pool. The `tx` of a `transaction` is one of its clients.
 */
export function postgresStore<Client extends PostgresClient>(
  pool: PostgresPool<Client>,
  options?: PostgresStoreOptions,
): TransactionalStore<Client>;
/**
 * The same on another client.
 *
 * @param driver - Such as `fromKysely(db)`. The `tx` of a `transaction` is that client's own transaction.
 */
export function postgresStore<Tx>(
  driver: PostgresDriver<Tx>,
  options?: PostgresStoreOptions,
): TransactionalStore<Tx>;
export function postgresStore(
  client: PostgresPool | PostgresDriver<unknown>,
  options: PostgresStoreOptions = {},
): TransactionalStore<unknown> {
  refuseUnknownOptions("postgresStore", options, { schema: true, lockTimeoutMs: true, idleTimeoutMs: true });
  const { schema = DEFAULT_SCHEMA, lockTimeoutMs = 5000, idleTimeoutMs = 10_000 } = options;
  const driver = isPgPool(client) ? fromPg(client) : client;
  // Several clients have methods of these names too, but with a way to close them beside.
  assertOption(
    typeof driver?.query === "function" &&
      typeof driver.transaction === "function" &&
      !("close" in driver || "destroy" in driver),
    SUPPORTED_CLIENTS,
  );
  return storeOn(new Database(driver, schema), {
    lockTimeoutMs: wholeNumber("lockTimeoutMs", lockTimeoutMs),
    idleTimeoutMs: wholeNumber("idleTimeoutMs", idleTimeoutMs),
  });
}
