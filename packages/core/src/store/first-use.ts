import { withStoreTimeLimit } from "./time-limit";

const SHARE_FOR_MS = 2000;

/**
 * Runs a store's set-up on first use, and again on later uses until it has succeeded. Concurrent callers
 * share one try, but not an old one: its connection may be dead, or on workerd its request cancelled.
 */
export function onFirstUse(setUp: (signal: AbortSignal) => Promise<void>): () => Promise<void> | undefined {
  let isDone = false;
  let current: { startedAt: number; finished: Promise<void> } | undefined;

  async function tryOnce(): Promise<void> {
    try {
      await withStoreTimeLimit(setUp);
      isDone = true;
    } finally {
      current = undefined;
    }
  }

  return () => {
    if (isDone) return undefined;
    if (current === undefined || Date.now() - current.startedAt > SHARE_FOR_MS) {
      current = { startedAt: Date.now(), finished: tryOnce() };
    }
    return current.finished;
  };
}
