import {
  type PostgresConnection,
  type PostgresDriver,
  type PostgresQuery,
  type PostgresTransaction,
  runSteps,
} from "./driver";

/** With fewer, keeping one could leave a handler and its transaction waiting for each other. */
const SMALLEST_POOL_TO_KEEP_ONE = 3;

interface Waiter {
  resolve(connection: PostgresConnection): void;
  reject(error: unknown): void;
}

/**
 * The store's share of a pool that the application uses too. Users' transactions leave one connection free.
 * While this process holds leases, another is kept out of the pool, so that renewals never queue behind the
 * application's queries. A statement runs on that one or on another, whichever is free first.
 */
export class Connections {
  static readonly #byDriver = new WeakMap<object, Connections>();
  readonly #driver: PostgresDriver<unknown>;
  readonly #canKeep: boolean;
  readonly #statements = new Set<Waiter>();
  readonly #transactions = new Set<() => void>();
  #places: number;
  #leases = 0;
  #kept: PostgresConnection | undefined;
  /** Connections asked of the pool, and not given yet. */
  #requested = 0;

  private constructor(driver: PostgresDriver<unknown>) {
    const { poolSize = 10 } = driver;
    this.#driver = driver;
    this.#canKeep = driver.reserve !== undefined && poolSize >= SMALLEST_POOL_TO_KEEP_ONE;
    this.#places = Math.max(1, poolSize - (this.#canKeep ? 2 : 1));
  }

  /** Stores that share a driver share its reserve. */
  static of(driver: PostgresDriver<unknown>): Connections {
    if (!Connections.#byDriver.has(driver)) Connections.#byDriver.set(driver, new Connections(driver));
    return Connections.#byDriver.get(driver) as Connections;
  }

  readonly reserve = (): (() => void) => {
    if (++this.#leases === 1 && this.#canKeep && this.#requested === 0) this.#request();
    return this.#unreserve;
  };

  readonly #unreserve = (): void => {
    if (--this.#leases > 0) return;
    this.#kept?.release();
    this.#kept = undefined;
  };

  readonly query: PostgresQuery = (text, values, signal) => {
    if (!this.#isKeeping) return this.#driver.query(text, values, signal);
    return this.#onReserved(signal, (connection) => connection.query(text, values, signal));
  };

  /** Runs one statement in a transaction of its own, after the opening ones. */
  async queryInTransaction(
    opening: readonly string[],
    text: string,
    values: (string | Uint8Array)[],
    signal: AbortSignal = new AbortController().signal,
  ): Promise<readonly unknown[]> {
    let rows: readonly unknown[] = [];
    const steps: PostgresTransaction<unknown> = {
      opening,
      signal,
      assertOpen() {},
      async run(_tx, query) {
        rows = await query(text, values);
        return "SELECT 1";
      },
    };
    if (this.#isKeeping) await this.#onReserved(signal, (connection) => transactOn(connection.query, steps));
    else await this.#driver.transaction(steps);
    return rows;
  }

  get #isKeeping(): boolean {
    return this.#leases > 0 && this.#canKeep;
  }

  async #onReserved<T>(
    signal: AbortSignal | undefined,
    task: (connection: PostgresConnection) => Promise<T>,
  ): Promise<T> {
    const kept = this.#kept;
    this.#kept = undefined;
    const connection = kept ?? (await this.#nextFree(signal));
    try {
      const result = await task(connection);
      this.#offer(connection);
      return result;
    } catch (error) {
      connection.release();
      throw error;
    }
  }

  #nextFree(signal: AbortSignal | undefined): Promise<PostgresConnection> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const waiter = { resolve, reject };
      this.#statements.add(waiter);
      signal?.addEventListener("abort", () => {
        if (this.#statements.delete(waiter)) reject(signal.reason);
      });
      if (this.#requested < this.#statements.size) this.#request();
    });
  }

  #request(): void {
    this.#requested++;
    this.#driver.reserve?.().then(
      (connection) => {
        this.#requested--;
        this.#offer(connection);
      },
      (error) => {
        this.#requested--;
        if (this.#requested < this.#statements.size) takeFirst(this.#statements)?.reject(error);
      },
    );
  }

  #offer(connection: PostgresConnection): void {
    const waiter = takeFirst(this.#statements);
    if (waiter) waiter.resolve(connection);
    else if (this.#leases > 0 && this.#kept === undefined) this.#kept = connection;
    else connection.release();
  }

  /** Runs a user's transaction once the pool has a place for it. */
  async withPlace<T>(transaction: () => Promise<T>): Promise<T> {
    if (this.#places > 0) this.#places--;
    else await new Promise<void>((resolve) => this.#transactions.add(resolve));
    try {
      return await transaction();
    } finally {
      const next = takeFirst(this.#transactions);
      if (next) next();
      else this.#places++;
    }
  }
}

async function transactOn(query: PostgresQuery, steps: PostgresTransaction<unknown>): Promise<void> {
  const send: PostgresQuery = (text, values) => query(text, values, steps.signal);
  await send("BEGIN", []);
  try {
    await runSteps(steps, undefined, send);
    await send("COMMIT", []);
  } catch (error) {
    await send("ROLLBACK", []).catch(() => {});
    throw error;
  }
}

function takeFirst<Item>(queue: Set<Item>): Item | undefined {
  const [first] = queue;
  if (first !== undefined) queue.delete(first);
  return first;
}
