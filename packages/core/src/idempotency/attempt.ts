import { HooksError } from "../errors/hooks-error";
import type { OptionNames } from "../options/names";
import { wholeNumber } from "../options/values";
import { turnIfOverdue } from "../time/event-loop";
import { DEFAULT_LEASE_MS, Lease, leaseLost } from "./lease";

/**
 * What one attempt works with.
 *
 * @typeParam Tx - The store's own handle inside a transaction: a `pg` client, your ORM's transaction, or the SQLite database.
 */
export interface AttemptContext<Tx> {
  /**
   * Commits the callback's writes together with the completion, so that they happen exactly once. Call
   * it last, and at most once. Keep the callback short, and synchronous on SQLite.
   */
  transaction<Result>(run: (tx: Tx) => Result): Promise<Awaited<Result>>;
  /** Aborts when the attempt has timed out, or could not keep its lease. */
  readonly signal: AbortSignal;
}

/** What one attempt works with on a store that has no transactions, such as Redis. */
export type PlainAttemptContext = Omit<AttemptContext<never>, "transaction">;

/** The time limits of a claim. */
export interface ClaimOptions {
  /** How long a claim outlives a holder that died. A live holder renews it. Default: 20 seconds. */
  leaseMs?: number;
  /** After this the handler's `signal` aborts and the attempt has failed. Default: two minutes. */
  handlerTimeoutMs?: number;
  /** How long a completed id is remembered. Default: 30 days. Less than the provider's window is refused. */
  retentionMs?: number;
}

export const CLAIM_OPTIONS: OptionNames<ClaimOptions> = {
  leaseMs: true,
  handlerTimeoutMs: true,
  retentionMs: true,
};

export type ClaimLimits = Required<ClaimOptions>;

const DEFAULT_RETENTION_MS = 30 * 86_400_000;
const CENTURY_MS = 36_500 * 86_400_000;

export function claimLimits(options: ClaimOptions, windowMs = 1): ClaimLimits {
  const { retentionMs = Math.max(DEFAULT_RETENTION_MS, windowMs) } = options;
  if (retentionMs < windowMs && windowMs > 1) {
    throw new HooksError(
      "invalid_option",
      `\`retentionMs\` is ${retentionMs}, but the provider retries for ${windowMs} ms, so a late retry ` +
        "would be handled twice. Raise it, or leave it out for 30 days.",
    );
  }
  return {
    leaseMs: wholeNumber("leaseMs", options.leaseMs ?? DEFAULT_LEASE_MS),
    handlerTimeoutMs: wholeNumber("handlerTimeoutMs", options.handlerTimeoutMs ?? 120_000),
    retentionMs: wholeNumber("retentionMs", retentionMs, 1, CENTURY_MS),
  };
}

export function handlerTimeout(allowed: string): HooksError {
  const message = `The handler did not finish within ${allowed}. Pass its \`signal\` to slow calls, or allow more time.`;
  return new HooksError("handler_timeout", message, { status: 503 });
}

/** `committed` means that a transaction completed the claim, even if the handler threw afterwards. */
export type Outcome<Value> = { committed: boolean } & (
  | { failed: false; value: Value }
  | { failed: true; error: unknown }
);

/** Hears of an attempt's first refused `transaction`, since its handler may not await the refusal. */
export type OnMisuse = (error: HooksError, outcome: Promise<Outcome<unknown>>) => unknown;

class Context<Tx> implements AttemptContext<Tx> {
  readonly transaction: AttemptContext<Tx>["transaction"];
  readonly #attempt: AttemptContext<Tx>;

  constructor(attempt: AttemptContext<Tx>) {
    this.transaction = attempt.transaction;
    this.#attempt = attempt;
  }

  get signal(): AbortSignal {
    return this.#attempt.signal;
  }
}

/** One run of a handler under leases. It leaves them to the caller, unless a transaction completes them. */
export class Attempt<Tx, Value> {
  readonly outcome: Promise<Outcome<Value>>;
  readonly #leases: readonly Lease[];
  readonly #onMisuse: OnMisuse;
  readonly #retentionMs: number;
  readonly #timer: ReturnType<typeof setTimeout>;
  #resolve!: (outcome: Outcome<Value>) => void;
  #controller: AbortController | undefined;
  #transacting: Promise<unknown> | undefined;
  #misuse: HooksError | undefined;
  #committed = false;
  #over = false;

  constructor(
    leases: readonly Lease[],
    limits: ClaimLimits,
    onMisuse: OnMisuse,
    run: (attempt: Attempt<Tx, Value>) => Value | Promise<Value>,
  ) {
    this.#leases = leases;
    this.#onMisuse = onMisuse;
    this.#retentionMs = limits.retentionMs;
    this.outcome = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    const { handlerTimeoutMs } = limits;
    this.#timer = setTimeout(() => this.abort(handlerTimeout(`${handlerTimeoutMs} ms`)), handlerTimeoutMs);
    void this.#run(run);
  }

  /** Made on demand: most handlers never read it, and it costs more than the rest of an attempt. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  /** The handler's view of this attempt. */
  context<Facts extends object>(facts: Facts): AttemptContext<Tx> & Facts {
    return Object.assign(new Context(this), facts);
  }

  abort(error: HooksError): void {
    if (this.#over) return;
    this.#finish({ committed: this.#committed, failed: true, error });
    this.#controller ??= new AbortController();
    this.#controller.abort(error);
  }

  readonly transaction = <Result>(run: (tx: Tx) => Result): Promise<Awaited<Result>> => {
    const isFirst = !this.#over && !this.#transacting;
    const committing = isFirst
      ? this.#commit(run)
      : Promise.reject(this.#controller?.signal.reason ?? this.#refuse());
    if (isFirst) this.#transacting = committing;
    // Each of these failures is reported, also where the handler forgot to await.
    committing.catch(() => {});
    return committing;
  };

  #refuse(): HooksError {
    if (this.#misuse) return this.#misuse;
    const message =
      "`transaction` was called twice, or after the handler ended. Call it once, last, and await it.";
    this.#misuse = new HooksError("transaction_misused", message);
    this.#onMisuse(this.#misuse, this.outcome);
    return this.#misuse;
  }

  async #commit<Result>(run: (tx: Tx) => Result): Promise<Awaited<Result>> {
    if (this.#leases.length > 1) {
      // A handler that starts one for each event has shown it by now, and the first must not complete them all.
      await undefined;
      if (this.#misuse) throw this.#misuse;
    }
    const result = await Lease.transaction(
      this.#leases,
      run,
      { to: "done", afterMs: this.#retentionMs },
      [],
      this.signal,
    );
    this.#committed = true;
    return result;
  }

  async #run(run: (attempt: Attempt<Tx, Value>) => Value | Promise<Value>): Promise<void> {
    try {
      const leases = this.#leases;
      if (leases.some((lease) => lease.isStale)) await Promise.all(leases.map((lease) => lease.renew()));
      for (let turn = turnIfOverdue(); turn; turn = turnIfOverdue()) await turn;
      if (this.#over) return;
      if (leases.some((lease) => lease.lost)) throw leaseLost();
      const onLost = (): void => this.abort(leaseLost());
      for (const lease of leases) lease.onLost = onLost;
      const value = await run(this);
      // A failed transaction fails the attempt even if the handler caught it: its writes were not made.
      if (this.#transacting) await this.#transacting;
      this.#finish({ committed: this.#committed, failed: false, value });
    } catch (error) {
      await this.#transacting?.catch(() => {});
      this.#finish({ committed: this.#committed, failed: true, error });
    }
  }

  #finish(outcome: Outcome<Value>): void {
    this.#over = true;
    clearTimeout(this.#timer);
    this.#resolve(outcome);
  }
}
