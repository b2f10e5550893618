import { assertOption } from "../../../options/values";
import { sleep } from "../../../time/clock";
import {
  type PostgresDriver,
  type PostgresQuery,
  type PostgresTransaction,
  runSteps,
  SUPPORTED_CLIENTS,
} from "../driver";
import { type OrmOptions, withPool } from "./orm";

/** The part of a Kysely instance that the store uses. */
export interface KyselyDatabase<Tx> {
  /** Starts to build a transaction. */
  transaction(): { /** Runs it. */ execute(run: (tx: Tx) => Promise<void>): Promise<unknown> };
  /** Gives the instance with none of its plugins. */
  withoutPlugins(): unknown;
}

interface Connection {
  executeQuery(query: { sql: string }, ...rest: unknown[]): Promise<{ rows: unknown[] }>;
}

interface Executor {
  adapter: { supportsTransactionalDdl: boolean; supportsReturning: boolean };
  provideConnection(use: (connection: Connection) => unknown, ...rest: unknown[]): unknown;
}

interface Kysely extends KyselyDatabase<Kysely> {
  executeQuery(query: object): Promise<{ rows: unknown[] }>;
  getExecutor(): Executor;
  withPlugin(plugin: object): Kysely;
  withoutPlugins(): Kysely;
}

/** Without the application's plugins, which could rename columns or parse values. */
function queryOn(db: Kysely): PostgresQuery {
  return async (sql, parameters) => {
    const query = { kind: "RawNode", sqlFragments: [sql], parameters: [] };
    return (await db.withoutPlugins().executeQuery({ sql, parameters, query, queryId: { queryId: "hooks" } }))
      .rows;
  };
}

/** Older versions of Kysely let a transaction be used after its end. */
function fence(assertOpen: (text?: unknown) => void): object {
  return {
    transformQuery({ node }: { node: { sqlFragments?: string[] } }) {
      assertOpen(node.sqlFragments?.join("?"));
      return node;
    },
    transformResult: async ({ result }: { result: unknown }) => result,
  };
}

/** Kysely lets a connection that the server ends take the process down, so a waiting callback must not look idle. */
async function keepAlive(query: PostgresQuery, idleTimeoutMs: number, signal: AbortSignal): Promise<void> {
  for (;;) {
    await sleep(idleTimeoutMs / 4, signal);
    if (signal.aborted) return;
    await query("SELECT 1", []).catch(() => {});
  }
}

/** For any dialect: Kysely begins and commits, and each statement takes a round trip. */
async function transact(db: Kysely, steps: PostgresTransaction<unknown>): Promise<void> {
  await db.transaction().execute(async (tx) => {
    const query = queryOn(tx);
    const ended = new AbortController();
    if (steps.idleTimeoutMs) void keepAlive(query, steps.idleTimeoutMs, ended.signal);
    await runSteps(steps, tx.withPlugin(fence(steps.assertOpen)), query).finally(() => ended.abort());
  });
}

/** The connection, but a statement that `isSkipped` is not sent. */
function skipping(connection: Connection, isSkipped: (sql: string) => boolean): Connection {
  const executeQuery: Connection["executeQuery"] = async (query, ...rest) =>
    isSkipped(query.sql) ? { rows: [] } : connection.executeQuery(query, ...rest);
  return new Proxy(connection, {
    get(target, name) {
      const member: unknown = Reflect.get(target, name);
      if (name === "executeQuery") return executeQuery;
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

/**
 * `pg` takes several statements at once, so `BEGIN` and `COMMIT` go with the store's own, in place of Kysely's.
 * The connection, with its hooks and its log, and the rollback are still Kysely's.
 */
async function transactOnPg(db: Kysely, steps: PostgresTransaction<unknown>): Promise<void> {
  // A copy with an executor of its own, so the application's is left as it is.
  const fenced = db.withPlugin(fence(steps.assertOpen));
  let isInside = false;
  const isSkipped = (sql: string): boolean => !isInside && (sql === "begin" || sql === "commit");
  fenced.getExecutor().provideConnection = (use, ...rest) =>
    db.getExecutor().provideConnection((connection) => use(skipping(connection, isSkipped)), ...rest);
  await fenced.transaction().execute(async (tx) => {
    const query = queryOn(tx);
    isInside = true;
    await query(["BEGIN", ...steps.opening].join("; "), []);
    await query(`${await steps.run(tx, query)}; COMMIT`, []);
    isInside = false;
  });
}

/** A driver for Kysely with a PostgreSQL dialect. The `tx` is its own `Transaction`, with your plugins. */
export function fromKysely<Tx>(db: KyselyDatabase<Tx>, options: OrmOptions = {}): PostgresDriver<Tx> {
  const kysely = db as unknown as Kysely;
  const adapter = kysely?.getExecutor?.().adapter;
  assertOption(
    adapter?.supportsTransactionalDdl && adapter.supportsReturning,
    `\`fromKysely\` takes a Kysely instance with a PostgreSQL dialect. ${SUPPORTED_CLIENTS}`,
  );
  const driver: PostgresDriver<Tx> = {
    query: queryOn(kysely),
    transaction: (steps) => (options.pool ? transactOnPg(kysely, steps) : transact(kysely, steps)),
  };
  return withPool("fromKysely", driver, options);
}
