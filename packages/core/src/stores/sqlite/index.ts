/**
 * The store for one machine, on `better-sqlite3`, `node:sqlite`, `bun:sqlite` or `libsql`, and for a Durable Object.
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
import { refuseUnknownOptions } from "../../options/names";
import { assertOption } from "../../options/values";
import type { TransactionalStore } from "../../store/contract";
import { Database } from "./database";
import { type SqliteDriver, SUPPORTED_CLIENTS } from "./driver";
import { fromDatabase, isSqliteDatabase, type SqliteDatabase } from "./drivers/database";
import { countEvents, findEvents } from "./scans";
import * as statements from "./statements";
import { firstDue, nextTenants, take } from "./take";
import { sqliteTransactions } from "./transactions";

export type { SqliteDriver, SqliteValue } from "./driver";
export {
  type DurableObjectSql,
  type DurableObjectSqlStorage,
  fromDurableObject,
} from "./drivers/durable-object";
export type { SqliteDatabase };

/** The options of {@link sqliteStore}. */
export interface SqliteStoreOptions {
  /** The clock for leases, retries and retention. Default: `Date.now`. */
  now?: () => number;
}

/**
 * Keeps claims, the inbox and state in tables named `hooks_*`, which it makes or upgrades on first use. It puts
 * the database in WAL mode and turns on `synchronous = FULL`, `fullfsync` and `secure_delete` for the connection.
 *
 * @param db - An open database. It is also the `tx` of a `transaction`.
 */
export function sqliteStore<Db extends SqliteDatabase>(
  db: Db,
  options?: SqliteStoreOptions,
): TransactionalStore<Db>;
/**
 * The same on another client.
 *
 * @param driver - Such as `fromDurableObject(ctx.storage)`.
 */
export function sqliteStore<Tx>(
  driver: SqliteDriver<Tx>,
  options?: SqliteStoreOptions,
): TransactionalStore<Tx>;
export function sqliteStore(
  client: SqliteDatabase | SqliteDriver<unknown>,
  options: SqliteStoreOptions = {},
): TransactionalStore<unknown> {
  refuseUnknownOptions("sqliteStore", options, { now: true });
  const db = isSqliteDatabase(client) ? fromDatabase(client) : client;
  assertOption(typeof db?.script === "function" && "tx" in db, SUPPORTED_CLIENTS);
  const database = new Database(db, options.now ?? (() => Date.now()));
  const lastTenants = new Map<string, string | undefined>();

  return {
    claim: (requests) =>
      database.write((now) => requests.map((request) => statements.claim(db, request, now))),
    settle: (settlements) =>
      database.write((now) => settlements.map((each) => statements.settle(db, each, now))),
    prune: (limit) => database.write((now) => statements.prune(db, limit, now)),
    readState: (keys) => database.read(() => keys.map((key) => statements.readState(db, key))),
    listState: (prefix, after, limit) => database.read(() => statements.listState(db, prefix, after, limit)),
    writeState: (writes) => database.write(() => statements.writeState(db, writes)),
    enqueue: (events) =>
      database.write((now) =>
        events.filter((event) => !statements.enqueue(db, event, now)).map(({ key }) => key),
      ),
    async take(request) {
      const { queue } = request;
      // An idle worker only reads, and so never competes for the write lock.
      const first = await database.read((now) => firstDue(db, queue, now));
      if (first === undefined) return [];
      return database.write((now) => {
        const { tenant } = first;
        const tenants =
          tenant === null ? [] : nextTenants(db, request, lastTenants.get(queue) ?? tenant, now);
        if (tenants.length > 0) lastTenants.set(queue, tenants.at(-1));
        return take(db, request, tenants, now);
      });
    },
    findEvents: (query) => findEvents(database, query),
    isCompleted: (key) => database.read((now) => statements.isCompleted(db, key, now)),
    editEvents: (keys, edit) =>
      database.write((now) => keys.filter((key) => statements.editEvent(db, key, edit, now)).length),
    countEvents: (queue) => countEvents(database, queue),
    transaction: sqliteTransactions(database),
  };
}
