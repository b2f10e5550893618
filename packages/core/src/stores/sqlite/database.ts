import { onFirstUse } from "../../store/first-use";
import { STORE_TIMEOUT_MS } from "../../store/time-limit";
import { sleep } from "../../time/clock";
import { turnIfOverdue } from "../../time/event-loop";
import type { SqliteDriver } from "./driver";
import { migrate } from "./tables";

/** Another process holds the file, or the application has a transaction open on this connection. */
const BUSY = /database (table )?is locked|(within|inside) a transaction|connection is busy/;

/** Runs the store's synchronous tasks: after the migration, when the file is free, and never too many in a row. */
export class Database<Tx> {
  readonly driver: SqliteDriver<Tx>;
  readonly #now: () => number;
  readonly #ready: () => Promise<void> | undefined;

  constructor(driver: SqliteDriver<Tx>, now: () => number) {
    this.driver = driver;
    this.#now = now;
    this.#ready = onFirstUse(() => this.#whenFree(() => driver.transaction(() => migrate(driver))));
  }

  async read<T>(task: (now: number) => T): Promise<T> {
    const migrating = this.#ready();
    if (migrating) await migrating;
    return this.#whenFree(() => task(this.#now()));
  }

  write<T>(task: (now: number) => T, tables: "own" | "any" = "own"): Promise<T> {
    return this.read(() => this.driver.transaction(() => task(this.#now()), tables));
  }

  async #whenFree<T>(task: () => T): Promise<T> {
    // Its own pauses are counted, and not the clock, which also runs while the process is frozen.
    for (let tries = 1, waitedMs = 0; ; tries++) {
      for (let turn = turnIfOverdue(); turn; turn = turnIfOverdue()) await turn;
      try {
        return task();
      } catch (error) {
        if (!BUSY.test(Object(error).message) || waitedMs > STORE_TIMEOUT_MS * 0.8) throw error;
      }
      const pauseMs = 1 + Math.random() * Math.min(tries, 20);
      waitedMs += pauseMs;
      await sleep(pauseMs);
    }
  }
}
