/**
 * On workerd and Next.js's edge runtime, I/O and timers belong to the request that started them and end with
 * it, so one request must never wait for another's.
 */
export const requestsAreIsolated: boolean = "WebSocketPair" in globalThis || "EdgeRuntime" in globalThis;

const immediate = requestsAreIsolated ? undefined : globalThis.setImmediate;

/** Runs after the I/O that is ready now, or where requests are isolated, within this one. It is no timer. */
export const soon: (task: () => void) => unknown = immediate ?? ((task) => queueMicrotask(task));

/** Resolves once timers and I/O have had their turn. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => (immediate ?? setTimeout)(resolve));
}

const SLICE_MS = 10;
let turn: Promise<void> | undefined;
let sliceStartedAt = 0;

/**
 * Work that follows on from promises alone never lets the event loop turn, so no lease is renewed and no
 * request answered. Call this before each piece: it gives something to wait for once they have had 10 ms.
 */
export function turnIfOverdue(): Promise<void> | undefined {
  if (requestsAreIsolated) return undefined;
  if (turn !== undefined) return performance.now() - sliceStartedAt > SLICE_MS ? turn : undefined;
  sliceStartedAt = performance.now();
  turn = nextTurn().then(() => {
    turn = undefined;
  });
  return undefined;
}
