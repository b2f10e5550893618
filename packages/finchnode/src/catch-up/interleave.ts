/** One task's value or error. A task that ends without an error gives no outcome of its own. */
export type Outcome<Task, Value> = { task: Task; value: Value } | { task: Task; error: unknown };

/**
 * Runs up to `concurrency` generators at once, taking tasks from a queue that may grow meanwhile. None
 * is resumed until the consumer has finished with its last value. Leaving the loop aborts the others.
 */
export async function* interleave<Task, Value>(
  queue: readonly Task[],
  start: (task: Task, signal: AbortSignal) => AsyncIterator<Value>,
  { concurrency, signal }: { concurrency: number; signal: AbortSignal | undefined },
): AsyncGenerator<Outcome<Task, Value>> {
  interface Lane {
    task: Task;
    values: AsyncIterator<Value>;
    controller: AbortController;
  }
  const lanes = new Set<Lane>();
  const arrived: [Lane, Outcome<Task, Value> | undefined][] = [];
  let wake = (): void => {};

  function advance(lane: Lane): void {
    const { task } = lane;
    const arrive = (outcome: Outcome<Task, Value> | undefined): void => {
      arrived.push([lane, outcome]);
      wake();
    };
    lane.values.next().then(
      (result) => arrive(result.done ? undefined : { task, value: result.value }),
      (error) => arrive({ task, error }),
    );
  }

  function abortAll(): void {
    for (const { controller } of lanes) controller.abort(signal?.reason);
    wake();
  }

  signal?.addEventListener("abort", abortAll);
  try {
    for (let started = 0; started < queue.length || lanes.size > 0; ) {
      signal?.throwIfAborted();
      while (lanes.size < concurrency && started < queue.length) {
        const task = queue[started++] as Task;
        const controller = new AbortController();
        const lane = { task, controller, values: start(task, controller.signal) };
        lanes.add(lane);
        advance(lane);
      }
      const [lane, outcome] = arrived.shift() ?? [];
      if (lane === undefined) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
        continue;
      }
      if (outcome) yield outcome;
      if (outcome && "value" in outcome) advance(lane);
      else lanes.delete(lane);
    }
  } finally {
    signal?.removeEventListener("abort", abortAll);
    abortAll();
  }
}
