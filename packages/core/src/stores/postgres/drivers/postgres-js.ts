import { assertOption } from "../../../options/values";
import {
  type PostgresConnection,
  type PostgresDriver,
  type PostgresQuery,
  type PostgresTransaction,
  SUPPORTED_CLIENTS,
} from "../driver";

/** The part of a postgres.js `sql` that the store uses. */
export interface PostgresJsClient<Tx> {
  /** Runs a transaction. */
  begin(options: string, run: (tx: Tx) => Promise<void>): Promise<unknown>;
  /** Takes a connection out of the pool. */
  reserve(): Promise<{ /** Gives it back. */ release(): void }>;
  /** The client's settings. */
  options: { /** The size of its pool. */ max: number };
}

interface Query {
  strings: string[];
  handler(query: Query): void;
  reject(error: unknown): void;
  values(): Promise<unknown[]>;
}

interface Sql {
  (...values: unknown[]): unknown;
  unsafe(text: string, values: unknown[], options: { prepare: boolean }): Query;
  /** From version 4, where it also closes a connection that stays silent. */
  cancel?(): Promise<void>;
}

export function isPostgresJs(client: unknown): client is PostgresJsClient<unknown> {
  return typeof client === "function" && "begin" in client && "typed" in client && "subscribe" in client;
}

function queryOn(sql: unknown): PostgresQuery {
  return (text, values, signal) => {
    // The client's own `prepare: false`, as for PgBouncer, overrules this.
    const query = (sql as Sql).unsafe(text, values, { prepare: values.length > 0 });
    signal?.addEventListener("abort", () => cancel(query));
    return query.values();
  };
}

function cancel(work: unknown): void {
  Promise.resolve((work as Sql).cancel?.()).catch(() => {});
}

/** Queries are lazy, so each is checked when it is sent and not when it is written. */
function fence(sql: Sql, assertOpen: (text?: unknown) => void): Sql {
  function fenceQuery(value: unknown): unknown {
    if (!(value instanceof Promise && "handler" in value)) return value;
    const query = value as unknown as Query;
    query.handler = new Proxy(query.handler, {
      apply(send, _this, [sent]: Query[]) {
        try {
          assertOpen(query.strings.join("?"));
        } catch (error) {
          return sent?.reject(error);
        }
        return send(sent as Query);
      },
    });
    return query;
  }
  const fenceCallback = (value: unknown): unknown =>
    typeof value === "function" ? (inner: Sql) => value(fence(inner, assertOpen)) : value;
  return new Proxy(sql, {
    apply: (target, _this, values) => fenceQuery(target(...values)),
    get(target, name) {
      const member: unknown = Reflect.get(target, name);
      if (typeof member !== "function") return member;
      if (name === "unsafe" || name === "file")
        return (...values: unknown[]) => fenceQuery(member(...values));
      if (name !== "savepoint" && name !== "begin") return member;
      return async (...values: unknown[]) => {
        assertOpen();
        return member(...values.map(fenceCallback));
      };
    },
  });
}

/**
 * The opening is not waited for, so it shares a round trip with the callback's first statement. If it fails, the
 * server refuses all that follows. The commit is the store's own, since version 3 can take a rollback for a commit,
 * as it does behind PgBouncer. That leaves an empty transaction for the client's, which is sent along with it.
 */
async function transact<Tx>(sql: PostgresJsClient<Tx>, steps: PostgresTransaction<Tx>): Promise<void> {
  let hasEnded = false;
  let isCommitted = false;
  let failure: { error: unknown } | undefined;
  const fail = (error: unknown): void => {
    failure ??= { error };
  };

  async function sendAll(tx: Tx): Promise<void> {
    const query = queryOn(tx);
    steps.signal.addEventListener("abort", () => hasEnded || cancel(tx));
    for (const statement of steps.opening) query(statement, []).catch(fail);
    const closing = await steps.run(fence(tx as Sql, steps.assertOpen) as Tx, query);
    query(`${closing}; COMMIT AND CHAIN`, []).then(() => {
      isCommitted = true;
    }, fail);
  }

  // If the connection closed first, version 3 would send its rollback to whatever has taken its place.
  const run = (tx: Tx): Promise<void> =>
    new Promise((resolve, reject) => sendAll(tx).then(resolve, (error) => hasEnded || reject(error)));
  await sql.begin("", run).catch(fail);
  hasEnded = true;
  if (!isCommitted) throw failure?.error;
}

/** A driver for postgres.js 3.4 or 4. The `tx` is the `sql` that `sql.begin` gives. */
export function fromPostgresJs<Tx>(sql: PostgresJsClient<Tx>): PostgresDriver<Tx> {
  assertOption(
    isPostgresJs(sql as unknown),
    `\`fromPostgresJs\` takes the \`sql\` of postgres.js. ${SUPPORTED_CLIENTS}`,
  );
  async function reserve(): Promise<PostgresConnection> {
    const reserved = await sql.reserve();
    return { query: queryOn(reserved), release: () => reserved.release() };
  }
  return {
    poolSize: sql.options.max,
    pausesInStatements: true,
    query: queryOn(sql),
    transaction: (steps) => transact(sql, steps),
    // In version 3, which has no `batch`, a reserved connection that closes takes the process down.
    reserve: "batch" in sql ? reserve : undefined,
  };
}
