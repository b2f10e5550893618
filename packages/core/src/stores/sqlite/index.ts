/**
 * The store for one machine, on `better-sqlite3` or `node:sqlite`.
 *
 * @example
 * ```ts
 * import { once } from "@hooks/core";
 * import { sqliteStore } from "@hooks/core/sqlite";
 * import Database from "better-sqlite3";
 *
 * const store = sqliteStore(new Database("app.db"));
 * await once(store, "credit:42", ({ transaction }) =>
 *   transaction((db) => db.prepare("UPDATE accounts SET credit = credit + 10 WHERE id = 42").run()),
 * );
 * ```
 *
 * @module
 */
import { assertOption } from "../../options/values";
import type { TransactionalStore } from "../../store/contract";
import { onFirstUse } from "../../store/first-use";
import { SqliteConnection, type SqliteDatabase } from "./connection";
import * as queries from "./statements";
import { setUpSqlite } from "./tables";
import { sqliteTransactions } from "./transactions";

export type { SqliteDatabase };

/**
 * Keeps claims, the inbox and state in tables named `hooks_*`, which it creates on first use. It puts the
 * database in WAL mode and turns on `synchronous = FULL`, `fullfsync` and `secure_delete` for the connection.
 *
 * @param db - An open database. It is also the `tx` of a `transaction`.
 */
export function sqliteStore<Db extends SqliteDatabase>(
  db: Db,
  {
    now = () => Date.now(),
  }: {
    /** The clock for leases, retries and retention. Default: `Date.now`. */
    now?: () => number;
  } = {},
): TransactionalStore<Db> {
  assertOption(
    typeof db?.prepare === "function",
    "`sqliteStore` takes an open better-sqlite3 or node:sqlite database, not a path.",
  );
  const connection = new SqliteConnection(db);
  const ready = onFirstUse(() => setUpSqlite(db, connection));

  async function read<T>(task: (at: number) => T): Promise<T> {
    await ready();
    return connection.whenFree(() => task(now()));
  }

  async function write<T>(task: (at: number) => T): Promise<T> {
    await ready();
    return connection.write(() => task(now()));
  }

  return {
    claim: (requests) => write((at) => requests.map((request) => queries.claim(connection, request, at))),
    settle: (settlements) => write((at) => settlements.map((each) => queries.settle(connection, each, at))),
    prune: (limit) => write((at) => queries.prune(connection, limit, at)),
    readState: (keys) => read(() => keys.map((key) => queries.readState(connection, key))),
    listState: (prefix, after, limit) => read(() => queries.listState(connection, prefix, after, limit)),
    writeState: (writes) => write(() => queries.writeState(connection, writes)),
    enqueue: (events) =>
      write((at) => {
        for (const event of events) queries.enqueue(connection, event, at);
      }),
    async take(request) {
      // An idle worker only reads, and so never competes for the write lock.
      if (!(await read((at) => queries.anyDue(connection, request.queue, at)))) return [];
      return write((at) => queries.take(connection, request, at));
    },
    findEvents: (query) => read(() => queries.findEvents(connection, query)),
    editEvents: (keys, edit) =>
      write((at) => keys.filter((key) => queries.editEvent(connection, key, edit, at)).length),
    countEvents: (queue) => read((at) => queries.countEvents(connection, queue, at)),
    transaction: sqliteTransactions(db, connection, ready, now),
  };
}
