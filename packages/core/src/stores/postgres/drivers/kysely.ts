import { assertOption } from "../../../options/values";
import { sleep } from "../../../time/clock";
import { type PostgresDriver, type PostgresQuery, runSteps, SUPPORTED_CLIENTS } from "../driver";
import { type OrmOptions, withPool } from "./orm";

/** The part of a Kysely instance that the store uses. */
export interface KyselyDatabase<Tx> {
  /** Starts to build a transaction. */
  transaction(): { /** Runs it. */ execute(run: (tx: Tx) => Promise<void>): Promise<unknown> };
  /** Gives the instance with none of its plugins. */
  withoutPlugins(): unknown;
}

interface Kysely {
  executeQuery(query: object): Promise<{ rows: unknown[] }>;
  getExecutor(): { adapter: { supportsTransactionalDdl: boolean; supportsReturning: boolean } };
  withPlugin(plugin: object): unknown;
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
function fence(assertOpen: () => void): object {
  return {
    transformQuery({ node }: { node: unknown }) {
      assertOpen();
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
    async transaction(steps) {
      await db.transaction().execute(async (tx) => {
        const fenced = (tx as Kysely).withPlugin(fence(steps.assertOpen));
        const query = queryOn(tx as Kysely);
        const ended = new AbortController();
        if (options.pool === undefined && steps.idleTimeoutMs)
          void keepAlive(query, steps.idleTimeoutMs, ended.signal);
        await runSteps(steps, fenced as Tx, query).finally(() => ended.abort());
      });
    },
  };
  return withPool("fromKysely", driver, options);
}
