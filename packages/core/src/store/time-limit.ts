import { storeFailure, storeUnavailable } from "./errors";

/** No call to a store waits longer than this. */
export const STORE_TIMEOUT_MS = 10_000;
const TICK_MS = 1000;

/**
 * Bounds a call to a store in time, and turns its failure into a `HooksError`. The limit is counted in ticks,
 * so time that the process spends frozen, as on Lambda between requests, is not held against the store.
 */
export function withStoreTimeLimit<T>(call: (signal: AbortSignal) => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const controller = new AbortController();
    let waitedMs = 0;
    const fail = (error: unknown): void => {
      clearInterval(ticks);
      reject(storeFailure(error));
    };
    const ticks = setInterval(() => {
      waitedMs += TICK_MS;
      if (waitedMs < STORE_TIMEOUT_MS) return;
      const timeout = storeUnavailable(
        `The store gave no answer in ${STORE_TIMEOUT_MS} ms. Check that the database is up and not locked, ` +
          "and that the pool has a free connection.",
      );
      fail(timeout);
      controller.abort(timeout);
    }, TICK_MS);
    try {
      call(controller.signal).then((result) => {
        clearInterval(ticks);
        resolve(result);
      }, fail);
    } catch (error) {
      fail(error);
    }
  });
}
