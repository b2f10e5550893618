import { requestsAreIsolated, soon } from "../time/event-loop";

const MAX_ITEMS = 1000;
const NEVER_SPLIT_ITEMS = 32;
const MAX_BYTES = 4 * 1024 * 1024;
/** A batch that takes this long may be on a dead connection, so the next one stops waiting for it. */
const OVERTAKE_AFTER_MS = 1000;

interface Waiter<Item, Result> {
  item: Item;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

export interface BatchRules<Item, Result> {
  /** Items with the same key never go into one call. */
  key?(item: Item): string;
  /** Derives a repeat's result from the first item's. Without it, a repeat waits for the next batch. */
  repeat?(first: Result): Result;
  bytes?(item: Item): number;
}

/**
 * Lets concurrent callers share one call: whatever arrives while a batch runs forms the next. Where requests
 * are isolated no batch waits for another, so only the calls that one request makes together share one.
 */
export function batched<Item, Result>(
  run: (items: Item[]) => Promise<readonly Result[]>,
  { key, repeat, bytes }: BatchRules<Item, Result> = {},
): (item: Item) => Promise<Result> {
  let queue: Waiter<Item, Result>[] = [];
  let scheduled = false;
  /** The size of the batch that the queue waited behind, if it did. */
  let lastSize = Infinity;
  /** The batch that the queue waits behind. Its timer is set once something does wait. */
  let ahead: { timer?: ReturnType<typeof setTimeout> } | undefined;

  function stopWaiting(): void {
    clearTimeout(ahead?.timer);
    ahead = undefined;
    schedule();
  }

  function schedule(): void {
    if (scheduled || queue.length === 0) return;
    if (ahead) {
      ahead.timer ??= setTimeout(stopWaiting, OVERTAKE_AFTER_MS);
      return;
    }
    scheduled = true;
    // Requests that arrived together are all read by then, and so share the batch.
    soon(flush);
  }

  async function flush(): Promise<void> {
    const firsts: Waiter<Item, Result>[] = [];
    const repeats: [Waiter<Item, Result>, number][] = [];
    const positions = new Map<string, number>();
    const waiting = queue;
    let size = 0;
    // Busy callers settle into two groups that take turns. Only if those are even do both sides stay busy.
    const most = Math.min(MAX_ITEMS, Math.max(NEVER_SPLIT_ITEMS, (waiting.length + lastSize) / 2));
    queue = [];
    for (const waiter of waiting) {
      const name = key?.(waiter.item);
      const position = name === undefined ? undefined : positions.get(name);
      if (position !== undefined && repeat) {
        repeats.push([waiter, position]);
      } else if (position !== undefined || firsts.length >= most || size >= MAX_BYTES) {
        queue.push(waiter);
      } else {
        if (name !== undefined) positions.set(name, firsts.length);
        size += bytes?.(waiter.item) ?? 0;
        firsts.push(waiter);
      }
    }
    const batch = {};
    if (!requestsAreIsolated) ahead = batch;
    scheduled = false;
    schedule();
    try {
      const results = await run(firsts.map(({ item }) => item));
      for (let i = 0; i < firsts.length; i++) firsts[i]?.resolve(results[i] as Result);
      for (const [waiter, position] of repeats)
        waiter.resolve(repeat?.(results[position] as Result) as Result);
    } catch (error) {
      for (const waiter of firsts) waiter.reject(error);
      for (const [waiter] of repeats) waiter.reject(error);
    }
    lastSize = queue.length > 0 ? firsts.length : Infinity;
    if (ahead === batch) stopWaiting();
  }

  return (item) =>
    new Promise((resolve, reject) => {
      queue.push({ item, resolve, reject });
      schedule();
    });
}
