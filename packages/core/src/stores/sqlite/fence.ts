import { usedAfterCallback } from "../../store/errors";

/** The methods whose results can write: statements, and functions that run a transaction. */
const MAKERS: readonly (string | symbol)[] = ["prepare", "query", "transaction"];

/**
 * Makes `tx`, and the statements prepared on it, work only while a callback runs. Callbacks are synchronous, so
 * what one leaves for later never runs inside another, and a statement can be kept from one for the next.
 */
export class Fence<Tx> {
  readonly #tx: Tx;
  #isOpen = false;

  constructor(tx: Tx) {
    this.#tx = this.#around(tx as object) as Tx;
  }

  open<Result>(run: (tx: Tx) => Result): Result {
    this.#isOpen = true;
    try {
      return run(this.#tx);
    } finally {
      this.#isOpen = false;
    }
  }

  #call(method: unknown, self: unknown, values: unknown[]): unknown {
    if (!this.#isOpen) throw usedAfterCallback();
    return Reflect.apply(method as () => unknown, self, values);
  }

  #around(object: object): object {
    // A proxy may not wrap its target's read-only methods, so it gets a blank target of the same class.
    const standIn = typeof object === "function" ? () => {} : Object.create(Object.getPrototypeOf(object));
    const fenced: object = new Proxy(standIn, {
      apply: (_, self, values) => this.#call(object, self, values),
      get: (_, name) => {
        const member: unknown = Reflect.get(object, name);
        if (typeof member !== "function" || name === "constructor") return member;
        return (...values: unknown[]) => {
          const result = this.#call(member, object, values);
          if (result === object) return fenced;
          return MAKERS.includes(name) ? this.#around(result as object) : result;
        };
      },
    });
    return fenced;
  }
}
