import { endedByCallback, usedAfterCallback } from "../../store/errors";
import type { SqliteDriver } from "./driver";

type Name = string | symbol;

/** The methods that give a statement, and those that run the SQL that they are given. */
const PREPARERS: readonly Name[] = ["prepare", "query"];
const RUNNERS: readonly Name[] = ["exec", "run"];
const COMMIT = /^\s*(COMMIT|END)(\s+TRANSACTION)?[\s;]*$/i;

const isCommit = (sql: unknown): boolean => typeof sql === "string" && COMMIT.test(sql);

/**
 * Makes `tx`, and the statements prepared on it, work only while a callback runs and its transaction lasts.
 * Callbacks are synchronous, so what one leaves for later never runs inside another, and a statement can be kept
 * from one for the next.
 */
export class Fence<Tx> {
  readonly #driver: SqliteDriver<Tx>;
  readonly #tx: Tx;
  readonly #iterators: Iterator<unknown>[] = [];
  #isOpen = false;

  constructor(driver: SqliteDriver<Tx>) {
    this.#driver = driver;
    this.#tx = this.#around(driver.tx as object) as Tx;
  }

  open<Result>(run: (tx: Tx) => Result): Result {
    this.#isOpen = true;
    try {
      return run(this.#tx);
    } finally {
      this.#isOpen = false;
      // One that is left open keeps the connection busy.
      for (const iterator of this.#iterators.splice(0)) iterator.return?.();
    }
  }

  #assertUsable(): void {
    if (!this.#isOpen) throw usedAfterCallback();
    // After a rollback each write would commit by itself, and again at every attempt.
    if (this.#driver.isInTransaction?.() === false) throw endedByCallback();
  }

  /** Fences what a method gave, if that can be used later. */
  #resultOf(method: Name, result: unknown, sql: unknown): unknown {
    if (PREPARERS.includes(method)) return this.#around(result as object, isCommit(sql));
    if (method === "iterate") this.#iterators.push(result as Iterator<unknown>);
    return method === "iterate" || method === "transaction" ? this.#around(result as object) : result;
  }

  /** @param commits - It is a prepared `COMMIT`. */
  #around(object: object, commits = false): object {
    // A proxy may not wrap its target's read-only methods, so it gets a blank target of the same class.
    const standIn = typeof object === "function" ? () => {} : Object.create(Object.getPrototypeOf(object));
    const fenced: object = new Proxy(standIn, {
      apply: (_, self, values) => {
        this.#assertUsable();
        return Reflect.apply(object as () => unknown, self, values);
      },
      get: (_, name) => {
        const member: unknown = Reflect.get(object, name);
        if (typeof member !== "function" || name === "constructor") return member;
        return (...values: unknown[]) => {
          // Closing an iterator is always safe.
          if (name !== "return") this.#assertUsable();
          // It would complete the event with only some of its writes.
          if (RUNNERS.includes(name) && (commits || (object === this.#driver.tx && isCommit(values[0]))))
            throw endedByCallback();
          const result = Reflect.apply(member, object, values);
          return result === object ? fenced : this.#resultOf(name, result, values[0]);
        };
      },
    });
    return fenced;
  }
}
