import { refuseUnknownOptions } from "../../../options/names";
import { assertOption, wholeNumber } from "../../../options/values";
import {
  type PoolSizeOptions,
  type PostgresDriver,
  type PostgresQuery,
  runSteps,
  SUPPORTED_CLIENTS,
} from "../driver";

/** The part of a Kysely instance that the store uses. */
export interface KyselyDatabase<Tx> {
  /** Starts to build a transaction. */
  transaction(): { /** Runs it. */ execute(run: (tx: Tx) => Promise<void>): Promise<unknown> };
  /** Gives the instance with none of its plugins. */
  withoutPlugins(): unknown;
}

interface Kysely {
  executeQuery(query: object): Promise<{ rows: unknown[] }>;
  connection(): { execute(run: (db: Kysely) => Promise<void>): Promise<void> };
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

/** A driver for Kysely with a PostgreSQL dialect. The `tx` is its own `Transaction`, with your plugins. */
export function fromKysely<Tx>(db: KyselyDatabase<Tx>, options: PoolSizeOptions = {}): PostgresDriver<Tx> {
  refuseUnknownOptions("fromKysely", options, { poolSize: true });
  const kysely = db as unknown as Kysely;
  const adapter = kysely?.getExecutor?.().adapter;
  assertOption(
    adapter?.supportsTransactionalDdl && adapter.supportsReturning,
    `\`fromKysely\` takes a Kysely instance with a PostgreSQL dialect. ${SUPPORTED_CLIENTS}`,
  );
  return {
    poolSize: wholeNumber("poolSize", options.poolSize ?? 10),
    query: queryOn(kysely),
    async transaction(steps) {
      await db.transaction().execute((tx) => {
        const fenced = (tx as Kysely).withPlugin(fence(steps.assertOpen));
        return runSteps(steps, fenced as Tx, queryOn(tx as Kysely));
      });
    },
    reserve: () =>
      new Promise((resolve, reject) => {
        const lend = (connection: Kysely): Promise<void> =>
          new Promise((release) => resolve({ query: queryOn(connection), release }));
        kysely.connection().execute(lend).catch(reject);
      }),
  };
}
