import type { SqliteDriver } from "../driver";

/** The part of a `better-sqlite3`, `node:sqlite`, `bun:sqlite` or `libsql` database that the store uses. */
export interface SqliteDatabase {
  /** Runs statements that have no parameters. */
  exec(sql: string): unknown;
  /** Prepares a statement. */
  prepare(sql: string): unknown;
}

/** What only some clients have. `node:sqlite` has `isTransaction` from Node 22.16. */
interface Extras {
  inTransaction?: boolean;
  isTransaction?: boolean;
  unsafeMode?(isOn: boolean): unknown;
  /** Only libsql. */
  sync?: unknown;
}

interface Statement {
  run(...values: unknown[]): { changes: number | bigint };
  all(...values: unknown[]): unknown[];
  get(): unknown;
}

const FULL = 2;

/** D1 has `exec` and `prepare` too, but asynchronous ones, and no `close`. */
export function isSqliteDatabase(client: unknown): client is SqliteDatabase {
  const { exec, prepare, close } = Object(client);
  return [exec, prepare, close].every((method) => typeof method === "function");
}

/** The application's own connection, used so that a commit survives power loss and a busy file blocks nothing. */
export function fromDatabase<Db extends SqliteDatabase>(db: Db): SqliteDriver<Db> {
  const client: SqliteDatabase & Extras = db;
  const statements = new Map<string, Statement>();
  let isConfigured = false;
  let isOpen = false;
  let isUnsafe = false;

  function prepared(sql: string): Statement {
    let statement = statements.get(sql);
    if (statement === undefined) {
      statement = db.prepare(sql) as Statement;
      statements.set(sql, statement);
    }
    return statement;
  }

  /** For a statement that can meet a lock. If libsql had prepared it, it would then stay open and block the connection. */
  function lock(sql: string): void {
    if (client.sync) db.exec(sql);
    else prepared(sql).run();
  }

  const setting = (pragma: string): number => Number(Object.values(prepared(pragma).get() as object)[0]);

  function isInTransaction(): boolean {
    const answer = client.inTransaction ?? client.isTransaction;
    if (answer !== undefined) return answer;
    try {
      db.exec("BEGIN; ROLLBACK");
      return false;
    } catch {
      return true;
    }
  }

  /** better-sqlite3 refuses even this while an iterator is open, unless it is in unsafe mode. SQLite allows it. */
  function end(run: () => unknown): void {
    try {
      run();
    } catch (error) {
      if (!client.unsafeMode || !/connection is busy/.test(Object(error).message)) throw error;
      client.unsafeMode(true);
      isUnsafe = true;
      run();
    }
  }

  function inSavepoint<T>(task: () => T): T {
    prepared("SAVEPOINT hooks").run();
    try {
      const result = task();
      end(() => prepared("RELEASE hooks").run());
      return result;
    } catch (error) {
      end(() => db.exec("ROLLBACK TO hooks; RELEASE hooks"));
      throw error;
    }
  }

  function inTransaction<T>(begin: string, task: () => T): T {
    lock(begin);
    isOpen = true;
    try {
      const result = task();
      end(() => prepared("COMMIT").run());
      return result;
    } catch (error) {
      // Some errors roll back by themselves.
      if (isInTransaction()) end(() => db.exec("ROLLBACK"));
      throw error;
    } finally {
      isOpen = false;
    }
  }

  /** Runs `task` with a setting changed, and then puts back what the application had. */
  function withSetting<T>(name: string, value: number, original: number, task: () => T): T {
    db.exec(`PRAGMA ${name} = ${value}`);
    try {
      return task();
    } finally {
      db.exec(`PRAGMA ${name} = ${original}`);
    }
  }

  function durably<T>(task: () => T): T {
    const synchronous = setting("PRAGMA synchronous");
    return synchronous < FULL ? withSetting("synchronous", FULL, synchronous, task) : task();
  }

  /** Locks every attached database. The client's own waiting would block the event loop, so it is turned off. */
  function onAllTables<T>(task: () => T): T {
    try {
      return withSetting("busy_timeout", 0, setting("PRAGMA busy_timeout"), () => {
        if (!isConfigured) {
          // fullfsync is for macOS, where fsync alone stops at the drive's cache. secure_delete zeroes erased bodies.
          db.exec(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON",
          );
          isConfigured = true;
        }
        return durably(() => inTransaction("BEGIN IMMEDIATE", task));
      });
    } finally {
      if (isUnsafe) client.unsafeMode?.(false);
      isUnsafe = false;
    }
  }

  /** SQLite never waits for the write lock in a transaction that has read, which spares three pragmas. */
  function onOwnTables<T>(task: () => T): T {
    return durably(() =>
      inTransaction("BEGIN", () => {
        lock("SELECT 1 FROM hooks_format WHERE 0");
        lock("UPDATE hooks_format SET version = version WHERE 0");
        return task();
      }),
    );
  }

  return {
    tx: db,
    script: (sql) => void db.exec(sql),
    run: (sql, ...values) => Number(prepared(sql).run(...values).changes),
    all: (sql, ...values) => prepared(sql).all(...values),
    transaction(task, tables) {
      if (isOpen) return inSavepoint(task);
      return tables === "own" ? onOwnTables(task) : onAllTables(task);
    },
    isInTransaction,
  };
}
