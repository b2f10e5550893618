import { assertOption } from "../options/values";

const MARKED = Symbol.for("@hooks/permanent");

/** The mark is not on the error, which may be frozen. Every copy of this package shares the set. */
function markedErrors(): WeakSet<object> {
  const shared = globalThis as { [MARKED]?: WeakSet<object> };
  shared[MARKED] ??= new WeakSet();
  return shared[MARKED];
}

/**
 * Marks an error so that the inbox makes its event a dead letter at once, with no retries.
 *
 * @example
 * ```ts
 * import { permanent } from "@hooks/core";
 *
 * function findAccount(id: string): never {
 *   throw permanent(new Error(`No account ${id}`));
 * }
 * ```
 */
export function permanent<E extends Error>(error: E): E {
  assertOption(typeof error === "object" && error !== null, "`permanent` takes an Error.");
  markedErrors().add(error);
  return error;
}

export function isPermanent(error: unknown): boolean {
  return markedErrors().has(error as object);
}
