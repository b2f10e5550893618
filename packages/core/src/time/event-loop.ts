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
