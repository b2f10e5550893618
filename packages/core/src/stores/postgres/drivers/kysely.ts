import { assertOption } from "../../../options/values";
import { usedAfterCallback } from "../../../store/errors";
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

const KYSELYS_OWN = /^(begin|start transaction|commit|rollback)\b/i;

/** Without the application's plugins, which could rename columns or parse values. */
function queryOn(db: Kysely): PostgresQuery {
  return async (sql, parameters) => {
    const query = { kind: "RawNode", sqlFragments: [sql], parameters: [] };
    return (await db.withoutPlugins().executeQuery({ sql, parameters, query, queryId: { queryId: "hooks" } }))
      .rows;
  };
}

/** A plugin that refuses a statement which is written after the callback's end. */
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

/** The connection, but `admit` sees each statement as it is sent, and may skip or refuse it. */
function guarded(connection: Connection, admit: (sql: string) => boolean): Connection {
  const executeQuery: Connection["executeQuery"] = async (query, ...rest) =>
    admit(query.sql) ? connection.executeQuery(query, ...rest) : { rows: [] };
  return new Proxy(connection, {
    get(target, name) {
      const member: unknown = Reflect.get(target, name);
      if (name === "executeQuery") return executeQuery;
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

/**
 * The connection, with its hooks and its log, and the rollback are Kysely's. `pg` takes several statements at once,
 * so on that `BEGIN` and `COMMIT` go with the store's own, in place of Kysely's.
 */
async function transact(db: Kysely, steps: PostgresTransaction<unknown>, isOnPg: boolean): Promise<void> {
  let isInside = false;
  let commit: string | undefined;

  function admit(sql: string): boolean {
    if (isInside) {
      isInside = sql !== commit;
      return true;
    }
    // Older versions of Kysely go on sending what was queued, after the transaction's end.
    if (!KYSELYS_OWN.test(sql)) throw usedAfterCallback();
    return !isOnPg || (sql !== "begin" && sql !== "commit");
  }

  async function runOnPg(tx: Kysely): Promise<void> {
    const query = queryOn(tx);
    await query(["BEGIN", ...steps.opening].join("; "), []);
    commit = `${await steps.run(tx, query)}; COMMIT`;
    await query(commit, []);
  }

  async function runOnAny(tx: Kysely): Promise<void> {
    const query = queryOn(tx);
    const ended = new AbortController();
    if (steps.idleTimeoutMs) void keepAlive(query, steps.idleTimeoutMs, ended.signal);
    await runSteps(steps, tx, query).finally(() => ended.abort());
  }

  // A copy with an executor of its own, so the application's is left as it is.
  const fenced = db.withPlugin(fence(steps.assertOpen));
  fenced.getExecutor().provideConnection = (use, ...rest) =>
    db.getExecutor().provideConnection((connection) => use(guarded(connection, admit)), ...rest);
  await fenced.transaction().execute(async (tx) => {
    isInside = true;
    try {
      await (isOnPg ? runOnPg(tx) : runOnAny(tx));
    } finally {
      isInside = false;
    }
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
    transaction: (steps) => transact(kysely, steps, options.pool !== undefined),
  };
  return withPool("fromKysely", driver, options);
}
