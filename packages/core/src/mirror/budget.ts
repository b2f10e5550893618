import { decodeValue, encodeValue } from "../catch-up/state";
import { LONGEST_HOLD_MS, LONGEST_RESET_MS } from "../http/pacer";
import type { StatedBudget } from "../http/rate-headers";
import type { WrappedStore } from "../store/wrapper";
import { isUrgent } from "./admission";
import type { Priority } from "./source";

/** The part of the limit that is left to the application. A revocation may use half of it. */
const APPLICATION_SHARE = 0.2;
/** The part that is kept for events. It is given up bit by bit as the window runs out. */
const EVENT_SHARE = 0.2;
/** A limit is taken to be for a minute, unless the provider names its window or a later reset. */
const USUAL_WINDOW_MS = 60_000;

/** What replicas tell each other. Times are on the client's clock. */
interface Shared {
  limit?: number | undefined;
  windowMs: number;
  remaining: number;
  resetAt: number;
  heldUntil: number;
  /** When the rolling check's share will have paid for the requests that it has made. */
  paidAt: number;
}

/** How much of a provider's rate limit each class of work may use now. */
export class Budget {
  readonly #now: () => number;
  readonly #checkShare: number;
  readonly #assumedLimit: number;
  readonly #state: Shared = { windowMs: USUAL_WINDOW_MS, remaining: 0, resetAt: 0, heldUntil: 0, paidAt: 0 };
  #inFlight = 0;
  /** What this process has added to `paidAt`, and whether it has learnt anything, since it last shared. */
  #unsharedMs = 0;
  #hasNews = false;
  #sharing: Promise<unknown> = Promise.resolve();

  constructor(now: () => number, checkShare: number, assumedLimit = Infinity) {
    this.#now = now;
    this.#checkShare = checkShare;
    this.#assumedLimit = assumedLimit;
  }

  /** The time between the rolling check's requests. */
  get checkGapMs(): number {
    const { limit = this.#assumedLimit, windowMs } = this.#state;
    return windowMs / (limit * this.#checkShare);
  }

  /** The time until a request may be sent. The rolling check may run `aheadMs` ahead of its share. */
  waitMs(priority: Priority, aheadMs: number): number {
    const now = this.#now();
    const { heldUntil, paidAt } = this.#state;
    const paceMs = priority === "check" ? paidAt - aheadMs - now : 0;
    return Math.ceil(Math.max(0, heldUntil - now, paceMs, this.#windowWaitMs(priority, now)));
  }

  #windowWaitMs(priority: Priority, now: number): number {
    const { limit, windowMs, remaining, resetAt } = this.#state;
    if (limit === undefined || now >= resetAt) return 0;
    const urgent = isUrgent(priority);
    const spare = remaining - 1 - Math.floor(limit * APPLICATION_SHARE * (urgent ? 0.5 : 1));
    if (spare < 0) return resetAt - now;
    if (urgent || priority === "event") return 0;
    return resetAt - now - (spare / (limit * EVENT_SHARE)) * windowMs;
  }

  spend(priority: Priority): void {
    const state = this.#state;
    state.remaining--;
    this.#inFlight++;
    // The search is never held back, but the rolling check makes up for it.
    if ((priority !== "check" && priority !== "search") || this.checkGapMs === 0) return;
    state.paidAt = Math.max(state.paidAt, this.#now()) + this.checkGapMs;
    this.#unsharedMs += this.checkGapMs;
    this.#hasNews = true;
  }

  /** Ends a request. Those still in flight may not be counted in its answer yet. */
  answered({ limit, windowMs, remaining, resetMs }: Partial<StatedBudget> = {}): void {
    this.#inFlight--;
    if (remaining === undefined || resetMs === undefined) return;
    const state = this.#state;
    const leftMs = Math.min(resetMs, windowMs ?? resetMs, LONGEST_RESET_MS);
    state.limit = limit || Math.max(state.limit ?? 0, remaining + 1);
    state.windowMs = windowMs ?? Math.max(state.windowMs, leftMs);
    this.#learnWindow(remaining - this.#inFlight, this.#now() + leftMs);
    this.#hasNews = true;
  }

  /** Answers overtake each other, so within one window the budget only shrinks. */
  #learnWindow(remaining: number, resetAt: number): void {
    const state = this.#state;
    const isOpen = this.#now() < state.resetAt;
    state.remaining = isOpen ? Math.min(state.remaining, remaining) : remaining;
    state.resetAt = isOpen ? Math.min(state.resetAt, resetAt) : resetAt;
  }

  hold(ms: number): void {
    this.#state.heldUntil = Math.max(this.#state.heldUntil, this.#now() + Math.min(ms, LONGEST_HOLD_MS));
    this.#hasNews = true;
  }

  /** Takes in what was last read from `key`, and stores there what this replica has learnt. */
  share(store: WrappedStore, key: string, lastRead: string | null): Promise<void> {
    const sharing = this.#sharing.then(async () => {
      for (let stored = lastRead; !(await this.#merge(store, key, stored)); )
        stored = (await store.readState([key]))[0] ?? null;
    });
    this.#sharing = sharing.catch(() => {});
    return sharing;
  }

  /** Gives `false` if the key has been written since `stored` was read. */
  async #merge(store: WrappedStore, key: string, stored: string | null): Promise<boolean> {
    const state = this.#state;
    if (stored) {
      const theirs = decodeValue<Shared>(stored);
      if (state.limit === undefined) Object.assign(state, { limit: theirs.limit, windowMs: theirs.windowMs });
      state.heldUntil = Math.max(state.heldUntil, theirs.heldUntil);
      state.paidAt = Math.max(state.paidAt, theirs.paidAt + this.#unsharedMs);
      if (theirs.resetAt > this.#now()) this.#learnWindow(theirs.remaining, theirs.resetAt);
    }
    if (!this.#hasNews) return true;
    const sharedMs = this.#unsharedMs;
    this.#hasNews = false;
    let written = false;
    try {
      written = await store.writeState([{ key, value: encodeValue(state), expect: stored }]);
    } finally {
      if (written) this.#unsharedMs -= sharedMs;
      else this.#hasNews = true;
    }
    return written;
  }
}
