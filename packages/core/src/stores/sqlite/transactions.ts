import { HooksError } from "../../errors/hooks-error";
import { permanent } from "../../errors/permanent";
import { batched } from "../../store/batch";
import type { TransactionalStore, TransactionRequest } from "../../store/contract";
import { endedByCallback } from "../../store/errors";
import type { SqliteConnection } from "./connection";
import { settle, writeState } from "./statements";

type Verdict = { result: unknown } | { error: unknown } | undefined;

function notSynchronous(): HooksError {
  return new HooksError(
    "transaction_misused",
    "On SQLite the callback of `transaction`, and a mirror's `apply`, must be synchronous: whatever follows an " +
      "`await` would run outside the transaction. Do the async work first. With an ORM, end each query with `.run()`.",
  );
}

/** Users' transactions, each in a savepoint, so that those which arrive together share one commit. */
export function sqliteTransactions<Db>(
  db: Db,
  connection: SqliteConnection,
  ready: () => Promise<void> | undefined,
  now: () => number,
): TransactionalStore<Db>["transaction"] {
  type Request = TransactionRequest<Db, unknown>;

  function runCallback(run: Request["run"]): Verdict {
    try {
      const result = run(db);
      if (typeof Object(result).then !== "function") return { result };
      // Only a real promise: touching an ORM's lazy query would run it.
      if (result instanceof Promise) result.catch(() => {});
      // Whatever it writes later cannot be rolled back, and a retry would write that again.
      return { error: permanent(notSynchronous()) };
    } catch (error) {
      return { error };
    }
  }

  function inSavepoint(
    { run, settlement, writes, signal }: Request,
    onBroken: (error: unknown) => void,
  ): Verdict {
    if (signal?.aborted) return { error: signal.reason };
    connection.run("SAVEPOINT hooks");
    const verdict =
      settle(connection, settlement, now()) && writeState(connection, writes) ? runCallback(run) : undefined;
    const failure = verdict && "error" in verdict ? verdict : undefined;
    try {
      if (failure) connection.run("ROLLBACK TO hooks");
      connection.run("RELEASE hooks");
    } catch (error) {
      onBroken(failure ? failure.error : endedByCallback());
      throw error;
    }
    return verdict;
  }

  async function commitTogether(requests: Request[]): Promise<Verdict[]> {
    let started = false;
    let blame: unknown;
    try {
      await ready();
      return await connection.write(() => {
        started = true;
        return requests.map((request) =>
          inSavepoint(request, (error) => {
            blame = error;
          }),
        );
      });
    } catch (error) {
      if (requests.length === 1 || !started) return requests.map(() => ({ error: blame ?? error }));
      // One of them broke the commit, as a deferred constraint does. Alone, each fails only itself.
      return (await Promise.all(requests.map((request) => commitTogether([request])))).flat();
    }
  }

  const commit = batched(commitTogether);
  return async <Result>(request: TransactionRequest<Db, Result>) => {
    if (request.run.constructor.name === "AsyncFunction") throw notSynchronous();
    const verdict = await commit(request);
    if (verdict && "error" in verdict) throw verdict.error;
    return verdict as { result: Awaited<Result> } | undefined;
  };
}
