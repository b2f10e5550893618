import { HooksError, propertyOf } from "../../errors/hooks-error";
import { permanent } from "../../errors/permanent";
import { batched } from "../../store/batch";
import type { TransactionalStore, TransactionRequest } from "../../store/contract";
import { endedByCallback, storeFailure } from "../../store/errors";
import { turnIfOverdue } from "../../time/event-loop";
import type { Database } from "./database";
import { Fence } from "./fence";
import { settle, writeState } from "./statements";

type Verdict = { result: unknown } | { error: unknown } | undefined;

/** Thrown to roll a savepoint back. */
const ROLL_BACK = Symbol("roll back");

function notSynchronous(): HooksError {
  return new HooksError(
    "transaction_misused",
    "On SQLite the callback of `transaction`, and a mirror's `apply`, must be synchronous: whatever follows an " +
      "`await` would run outside the transaction. Do the async work first. With an ORM, end each query with `.run()`.",
  );
}

/** Users' transactions, each in a savepoint, so that those which arrive together share one commit. */
export function sqliteTransactions<Tx>(database: Database<Tx>): TransactionalStore<Tx>["transaction"] {
  type Request = TransactionRequest<Tx, unknown>;
  const { driver } = database;
  const fence = new Fence(driver);

  function runCallback(run: Request["run"]): Verdict {
    try {
      const result = fence.open(run);
      if (typeof Object(result).then !== "function") return { result };
      // Only a real promise: touching an ORM's lazy query would run it.
      if (result instanceof Promise) result.catch(() => {});
      // `tx` refuses its later writes. Those that go around `tx` cannot be stopped, and a retry would repeat them.
      return { error: permanent(notSynchronous()) };
    } catch (error) {
      return { error };
    }
  }

  function inSavepoint(request: Request, now: number, onBroken: (error: unknown) => void): Verdict {
    const { run, settlements, writes, signal } = request;
    if (signal?.aborted) return { error: signal.reason };
    let verdict: Verdict;
    try {
      driver.transaction(() => {
        const isHeld = settlements.every((settlement) => settle(driver, settlement, now));
        if (isHeld && writeState(driver, writes)) verdict = runCallback(run);
        if (verdict === undefined || "error" in verdict) throw ROLL_BACK;
      });
    } catch (error) {
      if (error === ROLL_BACK) return verdict;
      if (verdict) onBroken("error" in verdict ? verdict.error : endedByCallback());
      throw error;
    }
    return verdict;
  }

  async function commitTogether(requests: Request[]): Promise<Verdict[]> {
    let verdicts: Verdict[] | undefined;
    let blame: { error: unknown } | undefined;
    try {
      await database.write((now) => {
        verdicts = [];
        for (const request of requests) {
          verdicts.push(
            inSavepoint(request, now, (error) => {
              blame = { error };
            }),
          );
          if (turnIfOverdue()) break;
        }
      }, "any");
    } catch (error) {
      if (requests.length > 1 && verdicts) {
        // One of them broke the commit, as a deferred constraint does. Alone, each fails only itself.
        return (await Promise.all(requests.map((request) => commitTogether([request])))).flat();
      }
      const isUsers = verdicts?.length === 1 && /constraint/i.test(String(propertyOf(error, "message")));
      return requests.map(() => blame ?? { error: isUsers ? error : storeFailure(error) });
    }
    const done = verdicts ?? [];
    return done.length < requests.length
      ? done.concat(await commitTogether(requests.slice(done.length)))
      : done;
  }

  const commit = batched(commitTogether);
  return async <Result>(request: TransactionRequest<Tx, Result>) => {
    if (request.run.constructor.name === "AsyncFunction") throw notSynchronous();
    const verdict = await commit(request);
    if (verdict && "error" in verdict) throw verdict.error;
    return verdict as { result: Awaited<Result> } | undefined;
  };
}
