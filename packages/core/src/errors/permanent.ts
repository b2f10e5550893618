import { assertOption } from "../options/values";
import { propertyOf } from "./hooks-error";

const PERMANENT = Symbol.for("@hooks/permanent");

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
  return Object.defineProperty(error, PERMANENT, { value: true });
}

export function isPermanent(error: unknown): boolean {
  return propertyOf(error, PERMANENT) === true;
}
