import { HooksError } from "../errors/hooks-error";
import type { Ending, Lease } from "../idempotency/lease";
import type { StateWrite } from "../store/contract";
import { unlessAborted, withTimeLimit } from "../time/clock";

/** Without a limit, a call that hangs would hold the lease for ever. */
const TIME_LIMIT_MS = 120_000;

/** The user's way of changing the copy. */
export type Target<Change> =
  | { apply(changes: Change[], tx: never): unknown }
  | { send(changes: Change[], context: { signal: AbortSignal }): unknown };

/** Adds a last argument to `apply`. An async one stays async, for a store that must refuse it before it starts. */
export function withLastArgument<Change, Tx, Last>(
  apply: (changes: Change[], tx: Tx, last: Last) => unknown,
  last: Last,
): (changes: Change[], tx: Tx) => unknown {
  if (apply.constructor.name === "AsyncFunction") return async (changes, tx) => apply(changes, tx, last);
  return (changes, tx) => apply(changes, tx, last);
}

/** The target threw or hung, while the store was sound. */
export class Refusal {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }

  get hung(): boolean {
    return (
      isRolledBack(this.error) || (this.error instanceof HooksError && this.error.code === "handler_timeout")
    );
  }
}

export function timedOut(what: string, ms = TIME_LIMIT_MS): () => HooksError {
  return () =>
    new HooksError("handler_timeout", `${what} did not finish within ${ms} ms. Check what it waits for.`);
}

/** Whether an error says nothing of the changes that were being written. */
export function isStoreFailure(error: unknown): boolean {
  return error instanceof HooksError && /^(store_|lease_lost)/.test(error.code);
}

/** Whether the transaction was ended under a running `apply`, as when that idles. Nothing of it has committed. */
function isRolledBack(error: unknown): boolean {
  return error instanceof HooksError && error.details?.rolledBack === true;
}

/** Commits state, and whatever `run` writes, if the lease is still held. */
export function commit(
  lease: Lease,
  writes: readonly StateWrite[],
  { run, ending = lease.renewal }: { run?: (tx: never) => unknown; ending?: Ending } = {},
): Promise<unknown> {
  return withTimeLimit(
    TIME_LIMIT_MS,
    undefined,
    (signal) => lease.transaction(run ?? (() => {}), ending, writes, signal),
    timedOut(run ? "`apply`" : "A commit of the mirror's state"),
  );
}

/** Commits changes and `writes` together. Throws a {@link Refusal} if `apply` failed. */
export async function applyChanges<Change>(
  apply: (changes: Change[], tx: never) => unknown,
  changes: Change[],
  lease: Lease,
  writes: readonly StateWrite[],
): Promise<void> {
  try {
    // Binding keeps an async `apply` recognisable to a store that must refuse one before it starts.
    await commit(lease, writes, { run: apply.bind(undefined, changes) });
  } catch (error) {
    if (isStoreFailure(error) && !isRolledBack(error)) throw error;
    // An outage reaches `apply` as its driver's error, so the store must prove itself first.
    await commit(lease, []);
    throw new Refusal(error);
  }
}

/** Throws a {@link Refusal} if `send` failed. `lost` aborts when the lease can no longer be counted on. */
export async function sendChanges<Change>(
  send: (changes: Change[], context: { signal: AbortSignal }) => unknown,
  changes: Change[],
  lost: AbortSignal,
): Promise<void> {
  async function call(signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    return unlessAborted(send(changes, { signal }), signal);
  }
  try {
    await withTimeLimit(TIME_LIMIT_MS, lost, call, timedOut("`send`"));
  } catch (error) {
    lost.throwIfAborted();
    throw new Refusal(error);
  }
}
