import type { SqliteDriver } from "../driver";

/** The part of a `better-sqlite3`, `node:sqlite`, `bun:sqlite` or `libsql` database that the store uses. */
export interface SqliteDatabase {
  /** Runs statements that have no parameters. */
  exec(sql: string): unknown;
  /** Prepares a statement. */
  prepare(sql: string): unknown;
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
  const statements = new Map<string, Statement>();
  let isConfigured = false;
  let isInTransaction = false;

  function prepared(sql: string): Statement {
    let statement = statements.get(sql);
    if (statement === undefined) {
      statement = db.prepare(sql) as Statement;
      statements.set(sql, statement);
    }
    return statement;
  }

  const setting = (pragma: string): number => Number(Object.values(prepared(pragma).get() as object)[0]);

  function atomically<T>(begin: string, task: () => T, commit: string, rollBack: () => void): T {
    prepared(begin).run();
    try {
      const result = task();
      prepared(commit).run();
      return result;
    } catch (error) {
      rollBack();
      throw error;
    }
  }

  function rollBackIfOpen(): void {
    try {
      db.exec("ROLLBACK");
    } catch {
      // Some errors roll back by themselves.
    }
  }

  /** The client's own waiting would block the event loop. What the application has set is put back afterwards. */
  function outermost<T>(task: () => T): T {
    let restore = `PRAGMA busy_timeout = ${setting("PRAGMA busy_timeout")}`;
    db.exec("PRAGMA busy_timeout = 0");
    try {
      if (!isConfigured) {
        // fullfsync is for macOS, where fsync alone stops at the drive's cache. secure_delete zeroes erased bodies.
        db.exec(
          "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON",
        );
        isConfigured = true;
      }
      const synchronous = setting("PRAGMA synchronous");
      if (synchronous < FULL) {
        db.exec("PRAGMA synchronous = FULL");
        restore += `; PRAGMA synchronous = ${synchronous}`;
      }
      isInTransaction = true;
      return atomically("BEGIN IMMEDIATE", task, "COMMIT", rollBackIfOpen);
    } finally {
      isInTransaction = false;
      db.exec(restore);
    }
  }

  return {
    tx: db,
    script: (sql) => void db.exec(sql),
    run: (sql, ...values) => Number(prepared(sql).run(...values).changes),
    all: (sql, ...values) => prepared(sql).all(...values),
    transaction: (task) =>
      isInTransaction
        ? atomically("SAVEPOINT hooks", task, "RELEASE hooks", () =>
            db.exec("ROLLBACK TO hooks; RELEASE hooks"),
          )
        : outermost(task),
  };
}
