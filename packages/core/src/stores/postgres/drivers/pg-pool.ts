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
  /** Whether `end` has been called. */
  readonly ending?: boolean;
  /** The pool's settings. */
  options?: {
    /** Its size. */
    max?: number | undefined;
  };
}

/** What `pg` has but does not declare. Where it is missing, dead connections only take longer to go. */
interface ClientInternals {
  _connecting?: boolean;
  _activeQuery?: { text?: string } | null;
  readyForQuery?: boolean;
  connection?: {
    stream?: { destroy?(): void };
    on?(event: "readyForQuery", listener: (message: { status: string }) => void): unknown;
  };
}

interface PoolInternals {
  idleCount?: number;
  waitingCount?: number;
  _clients?: ClientInternals[];
  on(event: "connect" | "release", listener: (...values: object[]) => void): unknown;
}

/** A statement that takes this long may be on a half-open connection. */
const STALLED_AFTER_MS = 1000;

/** The statements with which an ORM's transaction starts, before the store knows which connection it has. */
const OPENING = /^begin$|^CALL \S+\.open_transaction|RAISE INFO 'hooks /i;

export function isPgPool(client: unknown): client is PostgresPool {
  const { connect, on, connectionParameters, getConnection, config } = Object(client);
  const isOther = connectionParameters ?? getConnection ?? config;
  return typeof connect === "function" && typeof on === "function" && isOther === undefined;
}

export const poolClosed = (): Error => new Error("The pool is closed.");

export function closeSocket(client: object | undefined): void {
  (client as ClientInternals | undefined)?.connection?.stream?.destroy?.();
}

/** Closes a client without the goodbye, which a half-open connection would never answer. */
export function destroy(client: PostgresClient): void {
  client.on("error", () => {});
  client.release(true);
  closeSocket(client);
}

/**
 * Checks clients out, and weeds out dead ones. A failover silences every connection at once, so when one of the
 * store's statements stalls, clients that have been idle since before it are replaced and not tried one by one.
 */
export class PoolHealth<Client extends PostgresClient> {
  readonly #pool: PostgresPool<Client>;
  readonly #usedAt = new WeakMap<object, number>();
  readonly #seenOpeningAt = new WeakMap<object, number>();
  /** The server's last word on each client's transaction. `I` stands for none. */
  readonly #statuses = new WeakMap<object, string>();
  readonly #running = new Set<{ startedAt: number }>();
  #stalledAt = 0;

  constructor(pool: PostgresPool<Client>) {
    this.#pool = pool;
    const events = pool as unknown as PoolInternals;
    events.on("connect", (client) => {
      this.#usedAt.set(client, Date.now());
      this.#follow(client, "I");
    });
    events.on("release", (_error, client) => this.#usedAt.set(client, Date.now()));
    // With no listener, losing an idle connection ends the process. The next query reports a real outage.
    pool.on("error", () => {});
  }

  async checkOut(): Promise<Client> {
    for (;;) {
      const client = await this.#connect();
      const [oldest] = this.#running;
      if (oldest && Date.now() - oldest.startedAt >= STALLED_AFTER_MS) this.#noteStall();
      if ((this.#usedAt.get(client) ?? Infinity) >= this.#stalledAt) return client;
      destroy(client);
    }
  }

  #follow(client: ClientInternals, status: string): void {
    this.#statuses.set(client, status);
    client.connection?.on?.("readyForQuery", (message) => this.#statuses.set(client, message.status));
  }

  /** Whether the client is known to run no statement and to be in no transaction. */
  isIdle(client: object): boolean {
    const { connection, readyForQuery } = client as ClientInternals;
    if (connection?.on === undefined) return true;
    if (!this.#statuses.has(client)) this.#follow(client, "unknown");
    return readyForQuery !== false && this.#statuses.get(client) === "I";
  }

  #connect(): Promise<Client> {
    const { idleCount = 0, waitingCount = 0 } = this.#pool as unknown as PoolInternals;
    if (idleCount > waitingCount) return this.#pool.connect();
    return new Promise((resolve, reject) => {
      const fail = (error: unknown): void => {
        clearInterval(checks);
        reject(error);
      };
      // A pool that is ending never answers those who were waiting.
      const check = (): void => (this.#pool.ending ? fail(poolClosed()) : this.#closeHungOpenings());
      const checks = setInterval(check, STALLED_AFTER_MS);
      this.#pool.connect().then((client) => {
        clearInterval(checks);
        resolve(client);
      }, fail);
    });
  }

  /** Times one of the store's statements, until the function that this gives is called. */
  watch(): () => void {
    const statement = { startedAt: Date.now() };
    this.#running.add(statement);
    return () => {
      if (Date.now() - statement.startedAt >= STORE_TIMEOUT_MS / 2) this.#noteStall();
      this.#running.delete(statement);
    };
  }

  #noteStall(): void {
    for (const { startedAt } of this.#running) {
      if (Date.now() - startedAt >= STALLED_AFTER_MS)
        this.#stalledAt = Math.max(this.#stalledAt, startedAt + 1);
    }
  }

  /** By default `pg` waits for ever for a connection or a transaction to open, and those that hang would fill the pool for good. */
  #closeHungOpenings(): void {
    for (const client of (this.#pool as unknown as PoolInternals)._clients ?? []) {
      const step = client._connecting ? client : client._activeQuery;
      if (!step || !(client._connecting || OPENING.test(client._activeQuery?.text ?? ""))) continue;
      const seenAt = this.#seenOpeningAt.get(step) ?? Date.now();
      this.#seenOpeningAt.set(step, seenAt);
      if (Date.now() - seenAt >= STORE_TIMEOUT_MS) closeSocket(client);
    }
  }
}
