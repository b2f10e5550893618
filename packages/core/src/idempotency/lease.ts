import { HooksError } from "../errors/hooks-error";
import type { Settlement, StateWrite } from "../store/contract";
import type { WrappedStore } from "../store/wrapper";
import { doubling, sleep, withJitter } from "../time/clock";

/** Short enough that a dead holder's claim is free before a provider's first retry, half a minute on. */
export const DEFAULT_LEASE_MS = 20_000;
const SETTLE_TRIES = 6;

export type Ending = Omit<Settlement, "key" | "token">;

export function leaseLost(): HooksError {
  return new HooksError(
    "lease_lost",
    "The lease lapsed and another attempt took over, or the event was purged, so this attempt counts for " +
      "nothing. If it recurs, look for a blocked event loop or raise `leaseMs`.",
    { status: 503 },
  );
}

/** A claim that this process holds, renewed until it is ended. */
export class Lease {
  /** Called when a renewal finds that the claim has gone to someone else. */
  onLost: (() => void) | undefined;
  readonly #store: WrappedStore;
  readonly #key: string;
  readonly #token: string;
  readonly #leaseMs: number;
  readonly #renewals: ReturnType<typeof setInterval>;
  #renewing = false;
  #lost = false;

  constructor(store: WrappedStore, key: string, token: string, leaseMs: number) {
    this.#store = store;
    this.#key = key;
    this.#token = token;
    this.#leaseMs = leaseMs;
    this.#renewals = setInterval(() => this.#renew(), leaseMs / 3);
  }

  /** Gives the lease, or why there is none. */
  static async claim(store: WrappedStore, key: string, leaseMs: number): Promise<Lease | "busy" | "done"> {
    const claim = await store.claim({ key, leaseMs });
    return typeof claim === "string" ? claim : new Lease(store, key, claim.token, leaseMs);
  }

  get lost(): boolean {
    return this.#lost;
  }

  get renewal(): Ending {
    return { to: "running", afterMs: this.#leaseMs };
  }

  #settlement(ending: Ending): Settlement {
    return { key: this.#key, token: this.#token, ...ending };
  }

  async #renew(): Promise<void> {
    if (this.#renewing) return;
    this.#renewing = true;
    // An unreachable store proves nothing: the token decides once it answers again.
    const held = await this.#store.settle(this.#settlement(this.renewal)).catch(() => true);
    this.#renewing = false;
    if (held) return;
    this.#lost = true;
    clearInterval(this.#renewals);
    this.onLost?.();
  }

  /** Gives whether the claim was still held. A completion is retried, because losing it repeats the work. */
  async end(ending: Ending): Promise<boolean> {
    clearInterval(this.#renewals);
    const giveUpAt = Date.now() + this.#leaseMs;
    for (let tries = 1; ; tries++) {
      try {
        return await this.#store.settle(this.#settlement(ending));
      } catch (error) {
        if (ending.to !== "done" || tries === SETTLE_TRIES || Date.now() > giveUpAt) throw error;
        await sleep(withJitter(doubling(tries, 50, 1000)));
      }
    }
  }

  /** Commits `run`, the writes and the ending together, or throws and commits nothing. */
  async transaction<Tx, Result>(
    run: (tx: Tx) => Result,
    ending: Ending,
    writes: readonly StateWrite[],
    signal?: AbortSignal,
  ): Promise<Awaited<Result>> {
    const store = this.#store as WrappedStore<Tx>;
    const committed = await store.transaction({ run, settlement: this.#settlement(ending), writes, signal });
    if (committed === undefined) throw leaseLost();
    if (ending.to !== "running") clearInterval(this.#renewals);
    return committed.result;
  }
}
