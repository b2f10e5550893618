import { storeFailure, storeUnavailable } from "../../../store/errors";
import { STORE_TIMEOUT_MS } from "../../../store/time-limit";

/** The part of a `pg` client that the store uses. */
export interface PostgresClient {
  /** Runs one statement. */
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
  /** Gives the client back to its pool, or with `true` destroys it. */
  release(destroy?: boolean): void;
  /** Listens for the loss of the connection. */
  on(event: "error", listener: (error: Error) => void): unknown;
  /** Stops listening. */
  off(event: "error", listener: (error: Error) => void): unknown;
}

/** The part of a `pg` pool that the store uses. */
export interface PostgresPool<Client extends PostgresClient = PostgresClient> {
  /** Checks a client out. */
  connect(): Promise<Client>;
  /** `pg` declares a callback form too. Naming it lets TypeScript infer the client's type. */
  connect(callback: never): unknown;
  /** Listens for the loss of an idle connection. */
  on(event: "error", listener: (error: Error) => void): unknown;
  /** The pool's settings. */
  options?: {
    /** Its size. */
    max?: number | undefined;
    /** How long it waits for a connection. */
    connectionTimeoutMillis?: number | undefined;
  };
}

/** Lends a client to `task`, and destroys it unless `task` ends well before `watch` gives up on it. */
function lend<Client extends PostgresClient, T>(
  pool: PostgresPool<Client>,
  watch: (giveUp: (reason: unknown) => void) => () => void,
  task: (client: Client) => Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    let client: Client | undefined;
    let over = false;
    const end = (destroy: boolean): void => {
      if (over) return;
      over = true;
      unwatch();
      // A destroyed client keeps its listener, since it may emit once more as it closes.
      if (!destroy) client?.off("error", onError);
      client?.release(destroy);
    };
    const giveUp = (reason: unknown): void => {
      end(true);
      reject(reason);
    };
    const onError = (error: unknown): void => giveUp(storeFailure(error));
    const unwatch = watch(giveUp);
    (async () => {
      const connected = await pool.connect();
      if (over) return connected.release();
      client = connected;
      client.on("error", onError);
      const result = await task(client);
      end(false);
      resolve(result);
    })().catch(onError);
  });
}

/** A pool as the store uses it: nothing waits for ever, and users' transactions leave one connection free. */
export class Connections<Client extends PostgresClient> {
  static readonly #byPool = new WeakMap<object, unknown>();
  readonly #pool: PostgresPool<Client>;
  readonly #waiting = new Set<() => void>();
  #places: number;

  private constructor(pool: PostgresPool<Client>) {
    this.#pool = pool;
    this.#places = Math.max(1, (pool.options?.max ?? 10) - 1);
    // Connections that hang while opening would otherwise fill the pool for good.
    if (pool.options) pool.options.connectionTimeoutMillis ??= 3 * STORE_TIMEOUT_MS;
    // With no listener, losing an idle connection ends the process. The next query reports a real outage.
    pool.on("error", () => {});
  }

  /** Stores that share a pool share its reserve. */
  static of<Client extends PostgresClient>(pool: PostgresPool<Client>): Connections<Client> {
    if (!Connections.#byPool.has(pool)) Connections.#byPool.set(pool, new Connections(pool));
    return Connections.#byPool.get(pool) as Connections<Client>;
  }

  query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    const watch = (giveUp: (reason: unknown) => void): (() => void) => {
      const timer = setTimeout(
        () => giveUp(storeUnavailable("The store gave no answer in time.")),
        STORE_TIMEOUT_MS,
      );
      return () => clearTimeout(timer);
    };
    return lend(this.#pool, watch, async (client) => (await client.query(text, values)).rows as Row[]);
  }

  async forTransaction<T>(signal: AbortSignal | undefined, task: (client: Client) => Promise<T>): Promise<T> {
    if (this.#places > 0) this.#places--;
    else await new Promise<void>((resolve) => this.#waiting.add(resolve));
    try {
      signal?.throwIfAborted();
      const watch = (giveUp: (reason: unknown) => void): (() => void) => {
        const onAbort = (): void => giveUp(signal?.reason);
        signal?.addEventListener("abort", onAbort);
        return () => signal?.removeEventListener("abort", onAbort);
      };
      return await lend(this.#pool, watch, task);
    } finally {
      const [next] = this.#waiting;
      if (next && this.#waiting.delete(next)) next();
      else this.#places++;
    }
  }
}
