/** A source of time. Tests replace it to skip waits. */
export interface Clock {
  /** Milliseconds since the Unix epoch. */
  now(): number;
  /** Resolves after `ms`, or as soon as the signal aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

export const systemClock: Clock = { now: () => Date.now(), sleep };

/** Doubles from `firstMs` with each failure, up to `maxMs`. */
export function doubling(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** (failures - 1), maxMs);
}

/** Adds up to a quarter, so that callers that failed together do not return together. */
export function withJitter(ms: number, random = Math.random()): number {
  return Math.ceil(ms * (1 + random / 4));
}

/**
 * Runs `task` with a signal that aborts with `parent` or after `ms`. Unlike `AbortSignal.any`, it
 * leaves nothing attached to a long-lived parent.
 */
export async function withTimeLimit<T>(
  ms: number,
  parent: AbortSignal | undefined,
  task: (signal: AbortSignal) => Promise<T>,
  reason?: () => unknown,
): Promise<T> {
  const controller = new AbortController();
  const follow = (): void => controller.abort(parent?.reason);
  const timer = setTimeout(() => controller.abort(reason?.()), ms);
  if (parent?.aborted) follow();
  parent?.addEventListener("abort", follow);
  try {
    return await task(controller.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener("abort", follow);
  }
}

/** Gives whether a promise has resolved or rejected by the time that `ms` have passed. */
export function settlesWithin(pending: Promise<unknown>, ms: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const onSettled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    pending.then(onSettled, onSettled);
  });
}

/** Waits for something that takes no signal of its own, and rejects if `signal` aborts first. */
export function unlessAborted<T>(pending: T | Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    signal.addEventListener("abort", () => reject(signal.reason), { once: true });
    Promise.resolve(pending).then(resolve, reject);
  });
}
