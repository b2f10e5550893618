import { storeFailure } from "../../store/errors";
import { STORE_TIMEOUT_MS } from "../../store/time-limit";
import { sleep } from "../../time/clock";

/** The part of a prepared statement that the store uses. */
export interface SqliteStatement {
  /** Runs a write. */
  run(...parameters: unknown[]): { changes: number | bigint };
  /** Gives every row. */
  all(...parameters: unknown[]): unknown[];
}

/** The part of a `better-sqlite3` or `node:sqlite` database that the store uses. */
export interface SqliteDatabase {
  /** Runs statements that have no parameters. */
  exec(sql: string): unknown;
  /** Prepares a statement. */
  prepare(sql: string): unknown;
}

/** Another process holds the file, or the application has a transaction open on this connection. */
const BUSY = /database (table )?is locked|(within|inside) a transaction|connection is busy/;

/** The caller's connection, used so that a commit survives power loss and a busy file blocks nothing. */
export class SqliteConnection {
  readonly #db: SqliteDatabase;
  readonly #statements = new Map<string, SqliteStatement>();
  #ownBusyTimeout: number | undefined;

  constructor(db: SqliteDatabase) {
    this.#db = db;
  }

  #prepared(sql: string): SqliteStatement {
    let statement = this.#statements.get(sql);
    if (statement === undefined) {
      statement = this.#db.prepare(sql) as SqliteStatement;
      this.#statements.set(sql, statement);
    }
    return statement;
  }

  /** Gives the number of rows changed. */
  run(sql: string, ...parameters: unknown[]): number {
    return Number(this.#prepared(sql).run(...parameters).changes);
  }

  all<Row>(sql: string, ...parameters: unknown[]): Row[] {
    return this.#prepared(sql).all(...parameters) as Row[];
  }

  /** The driver's own waiting would block the event loop, so it is off while `task` runs. */
  #withoutBlocking<T>(task: () => T): T {
    this.#ownBusyTimeout ??= Number(this.all<{ timeout: number }>("PRAGMA busy_timeout")[0]?.timeout);
    this.#db.exec("PRAGMA busy_timeout = 0");
    try {
      return task();
    } finally {
      this.#db.exec(`PRAGMA busy_timeout = ${this.#ownBusyTimeout}`);
    }
  }

  async whenFree<T>(task: () => T): Promise<T> {
    const giveUpAt = Date.now() + STORE_TIMEOUT_MS * 0.9;
    for (let tries = 1; ; tries++) {
      try {
        return this.#withoutBlocking(task);
      } catch (error) {
        if (!BUSY.test(Object(error).message) || Date.now() > giveUpAt) throw storeFailure(error);
      }
      await sleep(1 + Math.random() * Math.min(tries, 20));
    }
  }

  /** Runs `task` in one durable transaction. */
  write<T>(task: () => T): Promise<T> {
    return this.whenFree(() => {
      // Set each time, since the connection is the application's and it may have lowered it.
      this.#db.exec("PRAGMA synchronous = FULL; BEGIN IMMEDIATE");
      try {
        const result = task();
        this.run("COMMIT");
        return result;
      } catch (error) {
        try {
          this.run("ROLLBACK");
        } catch {
          // Some errors roll back by themselves.
        }
        throw error;
      }
    });
  }
}
