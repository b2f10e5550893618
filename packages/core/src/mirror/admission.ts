import type { RequestGate } from "../http/gate";
import type { Budget } from "./budget";
import { PRIORITIES, type Priority } from "./source";

/** The shares of the classes that take turns, while all of them have work. */
const WEIGHTS: Record<Priority, number> = {
  deletion: Infinity,
  revocation: Infinity,
  search: 64,
  event: 32,
  load: 16,
  check: 1,
};

export const isUrgent = (priority: Priority): boolean => WEIGHTS[priority] === Infinity;

interface Waiter {
  owner: { priority: Priority };
  admit(): void;
}

/** Chooses which waiting request goes next: an urgent one, or else that of the class furthest behind its share. */
export class Admission {
  readonly #budget: Budget;
  readonly #concurrency: number;
  readonly #aheadMs: number;
  readonly #onChange: (held: boolean) => void;
  readonly #waiting = new Set<Waiter>();
  /** Each class's requests divided by its weight. A class that was idle starts level with the others. */
  readonly #used = new Map<Priority, number>();
  #level = 0;
  readonly #served = new WeakSet<Waiter["owner"]>();
  readonly #inFlight = { urgent: 0, other: 0 };

  /** `onChange` hears that a request has to wait, and whether the provider has just asked for that. */
  constructor(budget: Budget, concurrency: number, aheadMs: number, onChange: (held: boolean) => void) {
    this.#budget = budget;
    this.#concurrency = concurrency;
    this.#aheadMs = aheadMs;
    this.#onChange = onChange;
  }

  #usedBy(priority: Priority): number {
    return isUrgent(priority) ? -1 : Math.max(this.#used.get(priority) ?? 0, this.#level);
  }

  /** The classes, in the order in which they should be served now. */
  order(): Priority[] {
    return [...PRIORITIES].sort((a, b) => this.#usedBy(a) - this.#usedBy(b));
  }

  waitMs(priority: Priority): number {
    return this.#budget.waitMs(priority, this.#aheadMs);
  }

  isWaiting(owner: Waiter["owner"]): boolean {
    for (const waiter of this.#waiting) if (waiter.owner === owner) return true;
    return false;
  }

  hasServed(owner: Waiter["owner"]): boolean {
    return this.#served.has(owner);
  }

  /** Admits all that may go, and gives the time until the budget allows another. */
  admitAll(): number {
    let soonestMs = Infinity;
    for (const priority of this.#waiting.size > 0 ? this.order() : []) {
      const lane = isUrgent(priority) ? "urgent" : "other";
      const waiter = [...this.#waiting].find(({ owner }) => owner.priority === priority);
      if (waiter === undefined || this.#inFlight[lane] >= this.#concurrency) continue;
      const waitMs = this.waitMs(priority);
      soonestMs = Math.min(soonestMs, waitMs);
      if (waitMs > 0) continue;
      this.#inFlight[lane]++;
      this.#budget.spend(priority);
      if (lane === "other") {
        this.#level = this.#usedBy(priority);
        this.#used.set(priority, this.#level + 1 / WEIGHTS[priority]);
      }
      this.#served.add(waiter.owner);
      waiter.admit();
      return this.admitAll();
    }
    return soonestMs;
  }

  gateFor(owner: Waiter["owner"]): RequestGate {
    return {
      admit: (signal) =>
        new Promise((resolve, reject) => {
          signal?.throwIfAborted();
          const leave = (): void => {
            this.#waiting.delete(waiter);
            signal?.removeEventListener("abort", leave);
            if (signal?.aborted) reject(signal.reason);
            else resolve();
          };
          const waiter = { owner, admit: leave };
          signal?.addEventListener("abort", leave);
          this.#waiting.add(waiter);
          this.admitAll();
          if (this.#waiting.has(waiter)) this.#onChange(false);
        }),
      release: (stated) => {
        this.#inFlight[isUrgent(owner.priority) ? "urgent" : "other"]--;
        this.#budget.answered(stated);
        if (this.#waiting.size > 0) this.#onChange(false);
      },
      hold: (ms) => {
        this.#budget.hold(ms);
        this.#onChange(true);
      },
    };
  }
}
