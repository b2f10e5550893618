import { HooksError, propertyOf } from "../../../errors/hooks-error";
import { soon } from "../../../time/event-loop";
import type { PostgresTransaction } from "../driver";
import type { PgConnection } from "./pg-connection";
import { pipelined } from "./pg-pipeline";
import type { PostgresClient } from "./pg-pool";

function refuseRelease(): never {
  throw new HooksError("transaction_misused", "Do not release `tx`: the store gives it back to the pool.");
}

/** Defers a call of `client.query`, in any of its three forms. Each hears in its own way if `ready` fails. */
function queryAfter(ready: Promise<unknown>, client: PostgresClient, call: unknown[]): unknown {
  const result = ready.then(() => client.query(...(call as [string])));
  const config = Object(call[0]);
  if (typeof config.submit === "function") {
    result.catch((error) => config.handleError(error, Object(client).connection));
    return config;
  }
  const callback = call.find((value) => typeof value === "function") ?? config.callback;
  if (callback === undefined) return result;
  result.catch(callback);
  return undefined;
}

/**
 * One transaction on a `pg` client. `BEGIN` shares a round trip with the callback's first statement where it can,
 * and `COMMIT` with the store's last. Any other statement waits until `BEGIN` is known to have worked, for it
 * would otherwise commit by itself.
 */
export class PgTransaction<Client extends PostgresClient> {
  readonly #connection: PgConnection<Client>;
  readonly #steps: PostgresTransaction<Client>;
  readonly #opening: string[];
  #opened: Promise<unknown> | undefined;

  constructor(connection: PgConnection<Client>, steps: PostgresTransaction<Client>) {
    this.#connection = connection;
    this.#steps = steps;
    this.#opening = ["BEGIN", ...steps.opening];
  }

  async run(): Promise<void> {
    // The time limits are set by the opening, so a callback that waits before its first statement needs it now.
    soon(() => this.#open().catch(() => {}));
    try {
      const closing = await this.#steps.run(this.#fencedClient(), (text, values) =>
        this.#open().then(() => this.#connection.send(text, values)),
      );
      await this.#commit(closing);
    } catch (error) {
      this.#opened ??= Promise.resolve();
      await this.#opened.catch(() => {});
      await this.#connection.send("ROLLBACK").catch(() => {});
      throw error;
    }
  }

  #open(...following: string[]): Promise<unknown> {
    this.#opened ??= this.#connection.send([...this.#opening, ...following].join("; "));
    return this.#opened;
  }

  #commit(closing: string): Promise<unknown> {
    if (this.#opened === undefined) return this.#open(closing, "COMMIT");
    return this.#opened.then(() => this.#connection.send(`${closing}; COMMIT`));
  }

  /** The client as the callback sees it. Afterwards the real one serves others, so this one must not reach it. */
  #fencedClient(): Client {
    return new Proxy(this.#connection.client, {
      get: (client, name) => {
        if (name === "query") return this.#query;
        return name === "release" ? refuseRelease : Reflect.get(client, name);
      },
    });
  }

  readonly #query = (...call: unknown[]): unknown => {
    const { client } = this.#connection;
    try {
      this.#steps.assertOpen(propertyOf(call[0], "text") ?? call[0]);
    } catch (error) {
      return queryAfter(Promise.reject(error), client, call);
    }
    const first = this.#opened === undefined ? pipelined(client, this.#opening, call) : undefined;
    if (first) {
      this.#opened = first.statements;
      this.#opened.catch(() => {});
      return first.result;
    }
    return queryAfter(this.#open(), client, call);
  };
}
