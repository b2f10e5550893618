import { type ErrorSummary, summarizeError } from "../errors/redact";
import { throttledLog } from "../errors/report";
import { assertOption } from "../options/values";
import type { Fact } from "./facts";
import type { Observer, Observers, Watched, Work } from "./observer";

const METHODS = ["onFact", "wrap", "watch"] as const;
const STORABLE_TRACE = /^[!-~]{1,512}$/;

type Ending = Promise<ErrorSummary | undefined>;

interface Outcome {
  failed: boolean;
  error?: unknown;
}

const succeeded = (): undefined => undefined;

function isObserver(observer: Observer): boolean {
  const methods = METHODS.map((name) => observer?.[name]).filter((method) => method !== undefined);
  return methods.length > 0 && methods.every((method) => typeof method === "function");
}

/**
 * The observers of one endpoint, mirror or client, kept from harming it. With none there is no audience, so
 * `audience?.tell(...)` does not even build its fact.
 */
export class Audience {
  readonly #observers: readonly Observer[];
  readonly #wrappers: readonly Observer[];
  readonly #onFailure: (error: unknown) => void;
  /** Kept for as long as the audience's owner is in use, so that an observer can hold them weakly. */
  readonly #watched = new Set<Watched>();

  private constructor(observers: readonly Observer[], name: string) {
    this.#observers = observers;
    this.#wrappers = observers.filter((observer) => observer.wrap);
    const log = throttledLog();
    // Not to `onError`, whose errors are facts: a broken observer would feed itself.
    this.#onFailure = (error) => log(error, { kind: "observer", name });
  }

  /** Checks the `observer` option. */
  static of(option: Observers | undefined, name: string): Audience | undefined {
    const observers = [option ?? []].flat();
    assertOption(
      observers.every(isObserver),
      "`observer` must be an object with an `onFact`, `wrap` or `watch` function, such as `openTelemetry()`, or a list of them.",
    );
    return observers.length > 0 ? new Audience(observers, name) : undefined;
  }

  tell(fact: Fact): void {
    for (const observer of this.#observers) this.#guard(observer.onFact, observer, fact);
  }

  /** Gives the function that ends the watch. */
  watch(watched: Watched): () => void {
    this.#watched.add(watched);
    const stops = this.#observers.map((observer) => this.#guard(observer.watch, observer, watched));
    return () => {
      this.#watched.delete(watched);
      for (const stop of stops.splice(0)) if (typeof stop === "function") this.#guard(stop as () => unknown);
    };
  }

  /**
   * Calls `task` exactly once and at once, inside every observer's `wrap`, and gives its result.
   *
   * @param outcome - Ends the work in place of that result, for a task that may be given up on.
   */
  wrap<Result>(
    work: Work,
    task: (trace: string | undefined) => Result | Promise<Result>,
    outcome?: Promise<Outcome>,
  ): Promise<Result> {
    let result!: Promise<Result>;
    const enter = (depth: number, trace: string | undefined): Ending => {
      const observer = this.#wrappers[depth];
      if (observer === undefined) {
        result = start(task, trace);
        if (outcome) return outcome.then(({ failed, error }) => (failed ? summarizeError(error) : undefined));
        return result.then(succeeded, summarizeError);
      }
      let ending: Ending | undefined;
      const run = (own?: string): Ending => {
        ending ??= enter(
          depth + 1,
          trace ?? (typeof own === "string" && STORABLE_TRACE.test(own) ? own : undefined),
        );
        return ending;
      };
      this.#guard(observer.wrap, observer, work, run);
      return run();
    };
    enter(0, undefined);
    return result;
  }

  /** As `wrap`, for a task that has not failed if `signal` stops it. `causeOf` unwraps what it throws. */
  wrapAbortable<Result>(
    work: Work,
    signal: AbortSignal | undefined,
    task: () => Promise<Result>,
    causeOf = (thrown: unknown): unknown => thrown,
  ): Promise<Result> {
    let end!: (outcome: Outcome) => void;
    const outcome = new Promise<Outcome>((resolve) => {
      end = resolve;
    });
    const result = this.wrap(work, task, outcome);
    result.then(
      () => end({ failed: false }),
      (thrown) => end({ failed: !(signal?.aborted && thrown === signal.reason), error: causeOf(thrown) }),
    );
    return result;
  }

  /** Takes the call in parts, since a closure for each would slow every delivery. */
  #guard<Args extends unknown[]>(
    method: ((...args: Args) => unknown) | undefined,
    observer?: Observer,
    ...args: Args
  ): unknown {
    try {
      const result = method?.apply(observer, args) as PromiseLike<unknown> | undefined;
      if (typeof result?.then === "function") result.then(undefined, this.#onFailure);
      return result;
    } catch (error) {
      this.#onFailure(error);
      return undefined;
    }
  }
}

function start<Result>(
  task: (trace: string | undefined) => Result | Promise<Result>,
  trace: string | undefined,
): Promise<Result> {
  try {
    return Promise.resolve(task(trace));
  } catch (error) {
    return Promise.reject(error);
  }
}
