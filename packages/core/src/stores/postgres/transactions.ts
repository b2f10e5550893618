import { HooksError, propertyOf } from "../../errors/hooks-error";
import type { Settlement, TransactionRequest } from "../../store/contract";
import { endedByCallback, storeUnavailable, usedAfterCallback } from "../../store/errors";
import { withStoreTimeLimit } from "../../store/time-limit";
import { doubling, sleep, unlessAborted } from "../../time/clock";
import type { Database } from "./database";
import { arrayText, byKey, literal, settlementValues, stateValues } from "./encoding";
import { endsTransaction } from "./ends-transaction";
import {
  CLAIM_LOST,
  IDLE_ADVICE,
  IN_FAILED_TRANSACTION,
  INSUFFICIENT_PRIVILEGE,
  INVALID_CURSOR_NAME,
  isOutage,
  LOCK_NOT_AVAILABLE,
  postgresFailure,
  SERIALIZATION_FAILURE,
  sqlState,
} from "./errors";

const SERIALIZATION_TRIES = 10;
const WATCH_EVERY_MS = 2000;
/** How many looks in a row may miss a transaction: one that has begun, and one that waits for a connection. */
const MISSES_ALLOWED = { begun: 1, waiting: 14 };
const CONFIRMATION_TRIES = 3;

export interface TransactionLimits {
  lockTimeoutMs: number;
  idleTimeoutMs: number;
}

type Committed<Result> = { result: Awaited<Result> } | undefined;

function swallowedFailure(): HooksError {
  const message =
    "A statement in the callback of `transaction` failed and the callback went on, but PostgreSQL had already " +
    "given the transaction up. Let the error through, or use a savepoint.";
  return new HooksError("transaction_misused", message);
}

function forbiddenToClose(): HooksError {
  const message =
    "The transaction could not commit, for lack of a privilege (SQLSTATE 42501). If the callback of `transaction` " +
    "sets another role, end it with `SET LOCAL ROLE NONE`. Otherwise check the grants of any deferred trigger.";
  return new HooksError("transaction_misused", message);
}

function endedByServer(): HooksError {
  return storeUnavailable(
    `The server has ended a transaction that was still in use: its connection was lost, or it was idle. ${IDLE_ADVICE}`,
  );
}

/** The callback had not returned, so no commit was sent. */
function rolledBack(error: HooksError): HooksError {
  return Object.assign(error, { details: { rolledBack: true } });
}

const isThenable = (value: unknown): boolean => typeof propertyOf(value, "then") === "function";

/** One try at a user's transaction. */
class Transaction<Tx, Result> {
  readonly #database: Database<Tx>;
  readonly #request: TransactionRequest<Tx, Result>;
  readonly #settlements: Settlement[];
  /** Names an advisory lock that the transaction holds, by which other connections can see it. */
  readonly #marker = String(Math.floor(Math.random() * Number.MAX_SAFE_INTEGER));
  readonly #controller = new AbortController();
  #hasBegun = false;
  #triedToEnd = false;
  #outcome: { result: Awaited<Result> } | { error: unknown } | undefined;
  #misses = 0;

  constructor(database: Database<Tx>, request: TransactionRequest<Tx, Result>) {
    this.#database = database;
    this.#request = request;
    this.#settlements = byKey(request.settlements);
  }

  async run(limits: TransactionLimits): Promise<Committed<Result>> {
    try {
      await this.#database.connections.withPlace(() => this.#transact(limits));
      return this.#outcome as Committed<Result>;
    } catch (error) {
      return this.#afterFailure(error);
    }
  }

  async #transact({ lockTimeoutMs, idleTimeoutMs }: TransactionLimits): Promise<void> {
    const { driver, schema } = this.#database;
    const parent = this.#request.signal;
    parent?.throwIfAborted();
    const { signal } = this.#controller;
    const follow = (): void => this.#controller.abort(parent?.reason);
    parent?.addEventListener("abort", follow);
    const watch = setInterval(() => void this.#lookForIt(idleTimeoutMs), WATCH_EVERY_MS);
    const keys = literal(this.#settlements.map(({ key }) => key).join(" "));
    try {
      const transacting = driver.transaction({
        opening: [
          `CALL ${schema}.open_transaction(${this.#marker}, '${lockTimeoutMs}', '${idleTimeoutMs}', ${keys})`,
        ],
        run: (tx) => this.#runCallback(tx),
        assertOpen: this.#assertOpen,
        idleTimeoutMs,
        signal,
      });
      await unlessAborted(transacting, signal);
    } finally {
      clearInterval(watch);
      parent?.removeEventListener("abort", follow);
      if (signal.aborted) void this.#endIfPaused(0);
    }
  }

  readonly #assertOpen = (text?: unknown): void => {
    if (this.#outcome !== undefined || this.#controller.signal.aborted) throw usedAfterCallback();
    this.#triedToEnd ||= typeof text === "string" && endsTransaction(text);
    if (this.#triedToEnd) throw endedByCallback();
  };

  async #runCallback(tx: Tx): Promise<string> {
    const { run, writes } = this.#request;
    const { signal } = this.#controller;
    signal.throwIfAborted();
    this.#hasBegun = true;
    this.#misses = 0;
    try {
      const result = await unlessAborted(run(tx), signal);
      // On several clients a query is sent only once it is awaited.
      if (Array.isArray(result) && result.some(isThenable)) await unlessAborted(Promise.all(result), signal);
      signal.throwIfAborted();
      if (this.#triedToEnd) throw endedByCallback();
      this.#outcome = { result };
    } catch (error) {
      if (!signal.aborted) this.#outcome = { error };
      throw error;
    }
    // The claims' rows are locked only from here, so a slow callback holds up no other worker.
    const values = [...settlementValues(this.#settlements), ...stateValues(writes).slice(0, 2)];
    return `CALL ${this.#database.schema}.close_transaction(${values.map(literal)})`;
  }

  /** A half-open connection never says that the server has ended its transaction, so another is asked. */
  async #lookForIt(idleTimeoutMs: number): Promise<void> {
    await this.#endIfPaused(idleTimeoutMs);
    const isGone = await this.#ask("pg_try_advisory_xact_lock($1::text::int8)", []).catch(() => undefined);
    if (isGone === undefined) return;
    this.#hasBegun ||= !isGone;
    this.#misses = isGone ? this.#misses + 1 : 0;
    if (this.#misses <= (this.#hasBegun ? MISSES_ALLOWED.begun : MISSES_ALLOWED.waiting)) return;
    const noConnection =
      "A transaction got no working connection in 30 s. Check the pool's size, and what holds its connections.";
    this.#controller.abort(this.#hasBegun ? endedByServer() : storeUnavailable(noConnection));
  }

  async #endIfPaused(afterMs: number): Promise<void> {
    const { driver, schema } = this.#database;
    if (!driver.pausesInStatements) return;
    const call = `${schema}.end_if_paused($1::text::int8, $2::text::float8)`;
    await this.#ask(call, [String(afterMs)]).catch(() => {});
  }

  async #ask(condition: string, values: string[]): Promise<boolean> {
    const text = `SELECT ${condition}::text WHERE ${this.#database.schema}.assert_current()`;
    const answer = await withStoreTimeLimit((signal) =>
      this.#database.value(text, [this.#marker, ...values], signal),
    );
    return answer === "true";
  }

  async #afterFailure(error: unknown): Promise<Committed<Result>> {
    const outcome = this.#outcome;
    // A driver may hold on to the callback after it has failed, and by then its connection may serve another.
    if (outcome === undefined) this.#controller.abort(error);
    this.#request.signal?.throwIfAborted();
    if (outcome && "error" in outcome) {
      // If the opening failed, that is why the callback's statements did.
      const isOurs = error !== outcome.error && sqlState(outcome.error) === IN_FAILED_TRANSACTION;
      if (!isOurs) throw outcome.error;
    }
    const state = sqlState(error);
    if (state === SERIALIZATION_FAILURE) throw error;
    if (outcome && "result" in outcome) {
      if (state === CLAIM_LOST) return undefined;
      if (state === INVALID_CURSOR_NAME) throw endedByCallback();
      if (state === IN_FAILED_TRANSACTION) throw swallowedFailure();
      if (state === INSUFFICIENT_PRIVILEGE) throw forbiddenToClose();
      // The application's own deferred constraint or trigger.
      if (!isOutage(error) && state !== LOCK_NOT_AVAILABLE) throw error;
      if (await this.#wasCommitted()) return outcome;
    }
    if (!this.#hasBegun || outcome !== undefined) throw postgresFailure(error, this.#database.schema);
    throw rolledBack(state === undefined ? endedByServer() : postgresFailure(error, this.#database.schema));
  }

  /** The signal aborts before the lease can pass to another, so until then a completion can only be ours. */
  async #wasCommitted(): Promise<boolean> {
    if (this.#settlements.some(({ to }) => to !== "done")) return false;
    const { signal } = this.#request;
    const condition = `${this.#database.schema}.were_completed($1::text::int8, $2::text::text[])`;
    const keys = arrayText(this.#settlements.map(({ key }) => key));
    for (let tries = 1; tries <= CONFIRMATION_TRIES && !signal?.aborted; tries++) {
      const completed = await this.#ask(condition, [keys]).catch(() => undefined);
      if (completed !== undefined) return completed && !signal?.aborted;
      await sleep(doubling(tries, 50, 1000), signal);
    }
    return false;
  }
}

/** Runs a user's transaction, at the database's own isolation level. The stricter levels expect it to be retried. */
export async function runTransaction<Tx, Result>(
  database: Database<Tx>,
  limits: TransactionLimits,
  request: TransactionRequest<Tx, Result>,
): Promise<Committed<Result>> {
  await database.ready();
  for (let tries = 1; ; tries++) {
    try {
      return await new Transaction(database, request).run(limits);
    } catch (error) {
      if (sqlState(error) !== SERIALIZATION_FAILURE || tries === SERIALIZATION_TRIES) throw error;
      await sleep(Math.random() * doubling(tries, 5, 250), request.signal);
    }
  }
}
