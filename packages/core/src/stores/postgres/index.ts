/**
 * The store for many machines, on a `pg` pool. It works behind PgBouncer in transaction mode.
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

import { HooksError } from "../../errors/hooks-error";
import { refuseUnknownOptions } from "../../options/names";
import { assertOption, wholeNumber } from "../../options/values";
import type {
  ClaimResult,
  Settlement,
  StateEntry,
  StateWrite,
  TransactionalStore,
  TransactionRequest,
} from "../../store/contract";
import { assertReadable, endedByCallback } from "../../store/errors";
import { onFirstUse } from "../../store/first-use";
import { withStoreTimeLimit } from "../../store/time-limit";
import {
  type CountsRow,
  type EventRow,
  editClauses,
  OPEN,
  SET_ASIDE,
  toCounts,
  toStoredEvent,
} from "../sql-events";
import { Connections, type PostgresClient, type PostgresPool } from "./drivers/pg";
import { DEFAULT_SCHEMA, FORMAT_VERSION, postgresSchemaSql, quoteSchema } from "./routines";

export { type PostgresClient, type PostgresPool, postgresSchemaSql };

/** The options of {@link postgresStore}. */
export interface PostgresStoreOptions {
  /** The schema that holds the store's tables and functions. Default: `hooks`. */
  schema?: string;
  /** How long a statement in your `transaction` waits for a lock. Default: five seconds. */
  lockTimeoutMs?: number;
  /** How long your `transaction` may go without a statement before the server ends it. Default: ten seconds. */
  idleTimeoutMs?: number;
}

/** Batches lock their rows in one order, so that two can never deadlock. */
function byKey<Item extends { key: string }>(items: readonly Item[]): Item[] {
  return items.toSorted((a, b) => (a.key < b.key ? -1 : 1));
}

/** Most of a batch shares a token and an ending, so each such kind is sent once and keys point at theirs. */
function settleValues(settlements: readonly Settlement[]): unknown[] {
  const targetOf = ({ to, keepBody, unstarted }: Settlement): string =>
    unstarted ? "refund" : keepBody ? "kept" : to;
  const kinds: Settlement[] = [];
  const kindNumbers = settlements.map((each) => {
    const last = kinds.at(-1);
    const isSame =
      last?.token === each.token &&
      last.afterMs === each.afterMs &&
      last.error === each.error &&
      targetOf(last) === targetOf(each);
    return isSame ? kinds.length : kinds.push(each);
  });
  return [
    settlements.map(({ key }) => key).join(" "),
    `{${kindNumbers}}`,
    kinds.map(({ token }) => token),
    kinds.map(targetOf),
    kinds.map(({ afterMs }) => afterMs),
    kinds.map(({ error }) => error ?? null),
  ];
}

function stateValues(unsorted: readonly StateWrite[]): unknown[] {
  const writes = byKey(unsorted);
  const checked = writes.filter(({ expect }) => expect !== undefined);
  return [
    writes.map(({ key }) => key),
    writes.map(({ value }) => value),
    checked.map(({ key }) => key),
    checked.map(({ expect }) => expect),
  ];
}

async function setUp(connections: Connections<PostgresClient>, schema: string): Promise<void> {
  const exists = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'format'";
  if ((await connections.query(exists, [schema])).length === 0) {
    await connections.query(postgresSchemaSql(schema)).catch((error: HooksError) => {
      if (!error.message.includes("42501")) throw error;
      const message = `This role may not create the store's tables in "${schema}". Have a role that may run \`postgresSchemaSql()\`.`;
      throw new HooksError("store_unavailable", message, { status: 503 });
    });
  }
  const [format] = await connections.query<{ version: number }>(
    `SELECT version FROM ${quoteSchema(schema)}.format`,
  );
  assertReadable(`The PostgreSQL schema "${schema}"`, Number(format?.version), FORMAT_VERSION);
}

/**
 * Keeps claims, the inbox and state in a schema of their own, which it creates on first use. All times are
 * the database's. Your transactions use at most all but one of the pool's connections, so give it two or more.
 * A pool with no `connectionTimeoutMillis` gets one of 30 seconds.
 *
 * @param pool - A `pg` pool. The `tx` of a `transaction` is one of its clients.
 */
export function postgresStore<Client extends PostgresClient>(
  pool: PostgresPool<Client>,
  options: PostgresStoreOptions = {},
): TransactionalStore<Client> {
  assertOption(
    typeof pool?.connect === "function" && !("connectionParameters" in pool),
    "`postgresStore` takes a `pg` Pool, not a single Client or a connection string.",
  );
  refuseUnknownOptions("postgresStore", options, { schema: true, lockTimeoutMs: true, idleTimeoutMs: true });
  const { schema = DEFAULT_SCHEMA, lockTimeoutMs = 5000, idleTimeoutMs = 10_000 } = options;
  const s = quoteSchema(schema);
  const connections = Connections.of(pool);
  const ready = onFirstUse(() => setUp(connections, schema));
  // The marker shows whether the callback rolled back. A held cursor runs at commit unless it is closed first,
  // so the callback cannot commit its writes without the completion.
  const begin = `BEGIN; SET LOCAL lock_timeout = ${wholeNumber("lockTimeoutMs", lockTimeoutMs)};
    SET LOCAL idle_in_transaction_session_timeout = ${wholeNumber("idleTimeoutMs", idleTimeoutMs)};
    SET LOCAL hooks.in_transaction = 'yes';
    DECLARE hooks_guard CURSOR WITH HOLD FOR SELECT ${s}.refuse_commit()`;
  const finish = `SELECT CASE WHEN current_setting('hooks.in_transaction', true) IS DISTINCT FROM 'yes' THEN 'ended'
    WHEN ${s}.settle($1, $2, $3, $4, $5, $6) <> '{}' THEN 'lost'
    WHEN $7::text[] = '{}' OR ${s}.write_state($7, $8, $9, $10) THEN 'held' END AS outcome`;

  async function query<Row>(text: string, ...values: unknown[]): Promise<Row[]> {
    await ready();
    return connections.query<Row>(text, values);
  }

  async function call<Value>(name: string, ...values: unknown[]): Promise<Value> {
    const rows = await query<{ value: Value }>(
      `SELECT ${s}.${name}(${values.map((_, i) => `$${i + 1}`)}) AS value`,
      ...values,
    );
    return rows[0]?.value as Value;
  }

  async function transact<Result>(
    client: Client,
    { run, settlement, writes }: TransactionRequest<Client, Result>,
  ): Promise<{ result: Awaited<Result> } | { error: unknown } | undefined> {
    const send = (text: string, values?: unknown[]): Promise<{ rows: unknown[] }> =>
      withStoreTimeLimit(() => client.query(text, values));
    await send(begin);
    let result: Awaited<Result>;
    try {
      result = await run(client);
    } catch (error) {
      await send("ROLLBACK");
      return { error };
    }
    // The claim's row is locked only from here, so a slow callback holds up no renewal and no other worker.
    const { rows } = await send(finish, [...settleValues([settlement]), ...stateValues(writes)]);
    const { outcome } = rows[0] as { outcome: "ended" | "lost" | "held" };
    await send(outcome === "held" ? "CLOSE hooks_guard; COMMIT" : "ROLLBACK");
    if (outcome === "ended") return { error: endedByCallback() };
    return outcome === "held" ? { result } : undefined;
  }

  return {
    async claim(requests) {
      const sorted = byKey(requests);
      const results = await call<ClaimResult[]>(
        "claim",
        sorted.map(({ key }) => key),
        sorted.map(({ token }) => token),
        sorted.map(({ leaseMs }) => leaseMs),
      );
      const resultOf = new Map(sorted.map((request, index) => [request, results[index]]));
      return requests.map((request) => resultOf.get(request) as ClaimResult);
    },
    async settle(settlements) {
      const sorted = byKey(settlements);
      const lost = new Set(
        (await call<number[]>("settle", ...settleValues(sorted))).map((n) => sorted[n - 1]),
      );
      return settlements.map((settlement) => !lost.has(settlement));
    },
    prune: async (limit) => Number(await call("prune", limit)),
    async readState(keys) {
      const rows = await query<StateEntry>(`SELECT key, value FROM ${s}.state WHERE key = ANY ($1)`, keys);
      const values = new Map(rows.map(({ key, value }) => [key, value]));
      return keys.map((key) => values.get(key) ?? null);
    },
    listState: (prefix, after, limit) =>
      query(
        `SELECT key, value FROM ${s}.state WHERE key >= $1 AND key < $2 AND key > $3 ORDER BY key LIMIT $4`,
        prefix,
        `${prefix}\x7f`,
        after,
        limit,
      ),
    writeState: (writes) => call("write_state", ...stateValues(writes)),

    async enqueue(events) {
      let start = 1;
      const lines = events.map(({ key, queue, orderKey, body }) => {
        start += body.length;
        return `${key} ${queue} ${orderKey ?? ""} ${start - body.length} ${body.length}`;
      });
      const bodies = Buffer.concat(events.map(({ body }) => body));
      await query(`CALL ${s}.enqueue($1, $2, $3)`, lines.sort().join("\n"), events.length, bodies);
    },
    take: ({ queue, token, leaseMs, limit }) =>
      query(
        `SELECT * FROM ${s}.take($1, $2, $3, $4) AS taken (key, attempts, lapses, body)`,
        queue,
        token,
        leaseMs,
        limit,
      ),
    async findEvents({ queue, key = null, status = null, containing = null, after, limit }) {
      const rows = await query<EventRow>(
        `SELECT key, status, attempts, lapses, extract(epoch FROM received_at) * 1000 AS received_ms, error, body
         FROM ${s}.claims WHERE queue = $1 AND key > $2 AND (${SET_ASIDE} OR ($4::text IS NULL AND ${OPEN}))
           AND ($3::text IS NULL OR key = $3) AND ($4 IS NULL OR status = $4)
           AND ($5::text IS NULL OR position(convert_to($5, 'UTF8') IN body) > 0 OR strpos(error, $5) > 0)
         ORDER BY key LIMIT $6`,
        queue,
        after,
        key,
        status,
        containing,
        limit,
      );
      return rows.map(toStoredEvent);
    },
    async editEvents(keys, edit) {
      const { set, where } = editClauses(edit);
      const rows = await query(
        `UPDATE ${s}.claims SET ${set} FROM (SELECT now() + $2::float8 * interval '1 millisecond' AS due) moment
         WHERE key = ANY ($1) AND ${where} RETURNING 1`,
        keys,
        "retentionMs" in edit ? edit.retentionMs : 0,
      );
      return rows.length;
    },
    countEvents: (queue) =>
      query<CountsRow>(
        `SELECT count(*) FILTER (WHERE status <> 'running') AS pending,
           count(*) FILTER (WHERE status = 'running') AS running,
           count(*) FILTER (WHERE due_at <= now()) AS due,
           extract(epoch FROM now() - min(received_at) FILTER (WHERE status <> 'running')) * 1000 AS oldest_ms,
           (SELECT count(*) FROM ${s}.claims WHERE queue = $1 AND ${SET_ASIDE} AND status = 'dead') AS dead
         FROM ${s}.claims WHERE queue = $1 AND ${OPEN}`,
        queue,
      ).then(toCounts),
    async transaction(request) {
      await ready();
      const verdict = await connections.forTransaction(request.signal, (client) => transact(client, request));
      if (verdict && "error" in verdict) throw verdict.error;
      return verdict;
    },
  };
}
