import { HooksError } from "../errors/hooks-error";
import type { Settlement, StateWrite } from "../store/contract";
import type { WrappedStore } from "../store/wrapper";
import { doubling, sleep, withJitter } from "../time/clock";

/** Short enough that a dead holder's claim is free before a provider's first retry, half a minute on. */
export const DEFAULT_LEASE_MS = 20_000;
/** Three renewals get their chance before a holder gives up, which it does a little before the lease lapses. */
const RENEW_AFTER = 0.25;
const GIVE_UP_AFTER = 0.9;
const COMPLETION_TRIES = 6;

export type Ending = Omit<Settlement, "key" | "token">;

export function leaseLost(): HooksError {
  return new HooksError(
    "lease_lost",
    "The lease could not be renewed in time, or the event was purged, so this attempt counts for nothing. " +
      "If it recurs, look for a blocked event loop, a slow store or a pool with no free connection, or raise `leaseMs`.",
    { status: 503 },
  );
}

/** A claim that this process holds, renewed until it is ended. */
export class Lease {
  /** Called when the claim has gone to someone else, or is about to because no renewal got through. */
  onLost: (() => void) | undefined;
  readonly #store: WrappedStore;
  readonly #key: string;
  readonly #token: string;
  readonly #leaseMs: number;
  /** When the last request that got the lease or extended it was sent. The store's own clock started no earlier. */
  #confirmedAt: number;
  #timer: ReturnType<typeof setTimeout>;
  #unreserve: (() => void) | undefined;
  #state: "held" | "committing" | "lost" | "ended" = "held";

  constructor(store: WrappedStore, key: string, token: string, leaseMs: number, askedAt: number) {
    this.#store = store;
    this.#key = key;
    this.#token = token;
    this.#leaseMs = leaseMs;
    this.#confirmedAt = askedAt;
    this.#unreserve = store.reserve();
    this.#timer = this.#nextTick();
  }

  /** Gives the lease, or why there is none. */
  static async claim(store: WrappedStore, key: string, leaseMs: number): Promise<Lease | "busy" | "done"> {
    const askedAt = Date.now();
    const claim = await store.claim({ key, leaseMs });
    if (typeof claim === "string") return claim;
    const lease = new Lease(store, key, claim.token, leaseMs, askedAt);
    if (lease.isStale) await lease.renew();
    return lease;
  }

  get lost(): boolean {
    return this.#state === "lost" || this.#leftMs <= 0;
  }

  /** It was long in coming, so it should be renewed before work starts on it. */
  get isStale(): boolean {
    return this.#leftMs < this.#leaseMs / 2;
  }

  get renewal(): Ending {
    return { to: "running", afterMs: this.#leaseMs };
  }

  get #leftMs(): number {
    return this.#confirmedAt + this.#leaseMs * GIVE_UP_AFTER - Date.now();
  }

  #settlement(ending: Ending): Settlement {
    return { key: this.#key, token: this.#token, ...ending };
  }

  #nextTick(): ReturnType<typeof setTimeout> {
    const periodMs = Math.ceil(this.#leaseMs * RENEW_AFTER);
    const leftMs = Math.ceil(this.#leftMs);
    return setTimeout(() => this.#tick(), leftMs > 0 ? Math.min(periodMs, leftMs) : periodMs);
  }

  #tick(): void {
    // While no work depends on it, a lapsed lease is still worth renewing: the token decides.
    if (this.#leftMs <= 0 && this.onLost) {
      this.#lose();
      return;
    }
    this.#timer = this.#nextTick();
    void this.renew();
  }

  /** It never rejects, and does not wait for an earlier renewal, which may be on a dead connection. */
  async renew(): Promise<void> {
    const askedAt = Date.now();
    const held = await this.#store.settle(this.#settlement(this.renewal)).catch(() => undefined);
    if (held) this.#confirmedAt = Math.max(this.#confirmedAt, askedAt);
    // A renewal can cross the holder's own commit, so during one the transaction decides.
    else if (held === false && this.#state === "held") this.#lose();
  }

  #lose(): void {
    this.#stop("lost");
    this.#releaseConnection();
    this.onLost?.();
  }

  #stop(state: "lost" | "ended"): void {
    this.#state = state;
    clearTimeout(this.#timer);
  }

  #releaseConnection(): void {
    this.#unreserve?.();
    this.#unreserve = undefined;
  }

  /** Gives whether the claim was still held. A completion is retried, because losing it repeats the work. */
  async end(ending: Ending): Promise<boolean> {
    this.#stop("ended");
    const giveUpAt = Date.now() + this.#leaseMs;
    try {
      for (let tries = 1; ; tries++) {
        try {
          if (await this.#store.settle(this.#settlement(ending))) return true;
          // An earlier try may have landed unheard, or a client may have sent this one twice.
          return ending.to === "done" && (tries > 1 || this.#leftMs > 0) && (await this.#isCompleted());
        } catch (error) {
          if (ending.to !== "done" || tries === COMPLETION_TRIES || Date.now() > giveUpAt) throw error;
          await sleep(withJitter(doubling(tries, 50, 1000)));
        }
      }
    } finally {
      this.#releaseConnection();
    }
  }

  /** If the key turns out to be free, the shortest of leases leaves it so. */
  async #isCompleted(): Promise<boolean> {
    return (await this.#store.claim({ key: this.#key, leaseMs: 1 })) === "done";
  }

  /** Commits `run`, the writes and the ending together, or throws and commits nothing. */
  transaction<Tx, Result>(
    run: (tx: Tx) => Result,
    ending: Ending,
    writes: readonly StateWrite[],
    signal?: AbortSignal,
  ): Promise<Awaited<Result>> {
    return Lease.transaction([this], run, ending, writes, signal);
  }

  /** The same for several leases of one store. If any has been lost, nothing commits. */
  static async transaction<Tx, Result>(
    leases: readonly Lease[],
    run: (tx: Tx) => Result,
    ending: Ending,
    writes: readonly StateWrite[],
    signal?: AbortSignal,
  ): Promise<Awaited<Result>> {
    const store = (leases[0] as Lease).#store as WrappedStore<Tx>;
    const settlements = leases.map((lease) => lease.#settlement(ending));
    const ends = ending.to !== "running";
    for (const lease of leases) if (ends && lease.#state === "held") lease.#state = "committing";
    try {
      const committed = await store.transaction({ run, settlements, writes, signal });
      if (committed === undefined) throw leaseLost();
      for (const lease of ends ? leases : []) {
        lease.#stop("ended");
        lease.#releaseConnection();
      }
      return committed.result;
    } finally {
      for (const lease of leases) if (lease.#state === "committing") lease.#state = "held";
    }
  }
}
