import { withStoreTimeLimit } from "../../../store/time-limit";
import type { PostgresConnection } from "../driver";
import { isOutage } from "../errors";
import { destroy, type PoolHealth, type PostgresClient } from "./pg-pool";

/** A client that is checked out. It goes back to the pool only if it is known to be sound. */
export class PgConnection<Client extends PostgresClient> implements PostgresConnection {
  readonly client: Client;
  readonly #health: PoolHealth<Client>;
  #isReleased = false;
  #failure: { error: unknown } | undefined;
  #onFailure: ((error: unknown) => void) | undefined;

  constructor(client: Client, health: PoolHealth<Client>) {
    this.client = client;
    this.#health = health;
    client.on("error", this.#fail);
  }

  readonly #fail = (error: unknown): void => {
    if (this.#isReleased) return;
    this.#isReleased = true;
    this.#failure = { error };
    this.#onFailure?.(error);
    destroy(this.client);
  };

  /** Runs `task`, unless the connection is lost or `signal` aborts first, which destroys the client. */
  use<T>(signal: AbortSignal | undefined, task: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure.error;
      signal?.throwIfAborted();
      const onAbort = (): void => this.#fail(signal?.reason);
      signal?.addEventListener("abort", onAbort);
      this.#onFailure = reject;
      task().then(
        (result) => {
          signal?.removeEventListener("abort", onAbort);
          resolve(result);
        },
        (error) => {
          signal?.removeEventListener("abort", onAbort);
          reject(error);
        },
      );
    });
  }

  /** Runs one of the store's own statements. Call it within `use`. */
  async send(text: string, values?: unknown[]): Promise<unknown[]> {
    const stopWatching = this.#health.watch();
    try {
      return (await this.client.query(text, values)).rows;
    } catch (error) {
      if (isOutage(error)) this.#fail(error);
      throw error;
    } finally {
      stopWatching();
    }
  }

  readonly query = (text: string, values: unknown[], signal?: AbortSignal): Promise<unknown[]> =>
    this.use(signal, () => this.send(text, values));

  /**
   * Ends a transaction that the client's last user left open, as an ORM does when its rollback times out. The
   * store's writes would join it, and be lost with it. If this fails, the client is destroyed.
   */
  async reset(): Promise<void> {
    try {
      await withStoreTimeLimit(async (signal) => {
        await this.query("", [], signal);
        if (!this.#health.isIdle(this.client)) await this.query("ROLLBACK", [], signal);
      });
    } catch (error) {
      this.#fail(error);
      throw error;
    }
  }

  release(): void {
    if (this.#isReleased) return;
    this.#isReleased = true;
    this.client.off("error", this.#fail);
    this.client.release();
  }
}
