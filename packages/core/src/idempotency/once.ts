import { HooksError } from "../errors/hooks-error";
import { type Report, reporter } from "../errors/report";
import { refuseUnknownOptions } from "../options/names";
import { assertOption, nonBlank } from "../options/values";
import type { Store, TransactionalStore } from "../store/contract";
import { encodeKey } from "../store/keys";
import { type WrappedStore, wrapStore } from "../store/wrapper";
import {
  Attempt,
  type AttemptContext,
  CLAIM_OPTIONS,
  type ClaimLimits,
  type ClaimOptions,
  claimLimits,
  type Outcome,
  type PlainAttemptContext,
} from "./attempt";
import { Lease, leaseLost } from "./lease";

/** Whether this call ran the function, and if so what it returned. Results are not stored. */
export type OnceResult<Value> = { ran: true; value: Value } | { ran: false };

/**
 * Claims the key, makes one attempt, and completes or releases the claim. Gives `undefined` if the key
 * was completed earlier. The handler's failure is in the outcome; only our own errors are thrown.
 */
export async function attemptOnce<Tx, Value>(
  store: WrappedStore,
  key: string,
  limits: ClaimLimits,
  report: Report,
  run: (attempt: Attempt<Tx, Value>) => Value | Promise<Value>,
): Promise<Outcome<Value> | undefined> {
  const lease = await Lease.claim(store, key, limits.leaseMs);
  if (lease === "done") return undefined;
  if (lease === "busy") {
    const message = "Another attempt holds this key and may yet fail. Try again when it has ended.";
    throw new HooksError("in_progress", message, { status: 503 });
  }
  const onMisuse = (error: HooksError): void => report(error, { kind: "handler" });
  const outcome = await new Attempt([lease], limits, onMisuse, run).outcome;
  if (outcome.committed) return outcome;
  if (outcome.failed) {
    await lease.end({ to: "pending", afterMs: 0 }).catch((error) => report(error, { kind: "store" }));
  } else if (!(await lease.end({ to: "done", afterMs: limits.retentionMs }))) {
    throw leaseLost();
  }
  return outcome;
}

const report = reporter("once");
const defaultLimits = claimLimits({});

/**
 * Runs `fn` unless an earlier call with this key succeeded. If `fn` throws, the error passes through and
 * the key is free again. While another call holds the key, this one rejects with `in_progress`.
 *
 * @example
 * ```ts
 * import { memoryStore, once } from "@hooks/core";
 *
 * const store = memoryStore();
 * await once(store, "welcome:42", () => console.log("sent")); // { ran: true, value: undefined }
 * await once(store, "welcome:42", () => console.log("sent")); // { ran: false }
 * ```
 */
export function once<Value, Tx>(
  store: TransactionalStore<Tx>,
  key: string,
  fn: (context: AttemptContext<Tx>) => Value | Promise<Value>,
  options?: ClaimOptions,
): Promise<OnceResult<Value>>;
/** The same on a store that has no `transaction`, such as Redis. */
export function once<Value>(
  store: Store,
  key: string,
  fn: (context: PlainAttemptContext) => Value | Promise<Value>,
  options?: ClaimOptions,
): Promise<OnceResult<Value>>;
export async function once<Value, Tx>(
  store: Store | TransactionalStore<Tx>,
  key: string,
  fn: (context: AttemptContext<Tx>) => Value | Promise<Value>,
  options?: ClaimOptions,
): Promise<OnceResult<Value>> {
  const wrapped = wrapStore(store);
  assertOption(typeof fn === "function", "`once` takes a function to run, not its result.");
  if (options !== undefined) refuseUnknownOptions("once", options, CLAIM_OPTIONS);
  const limits = options ? claimLimits(options) : defaultLimits;
  const outcome = await attemptOnce<Tx, Value>(
    wrapped,
    encodeKey([nonBlank("key", key)]),
    limits,
    report,
    (attempt) => fn(attempt.context({})),
  );
  if (outcome === undefined) return { ran: false };
  if (outcome.failed) throw outcome.error;
  const pruning = wrapped.pruneIfDue(1, report);
  if (pruning) await pruning;
  return { ran: true, value: outcome.value };
}
