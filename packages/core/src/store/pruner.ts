import type { Report } from "../errors/report";

const LIMIT = 1000;
const EVERY_MS = 60_000;
/** Half the limit, so that pruning outpaces completion. */
const EVERY_COMPLETIONS = LIMIT / 2;

/** Deletes expired ids a bounded batch at a time. It rides on traffic, so no timer keeps a process alive. */
export class Pruner {
  readonly #prune: (limit: number) => Promise<number>;
  #dueAt = 0;
  #completions = 0;
  #failures = 0;

  constructor(prune: (limit: number) => Promise<number>) {
    this.#prune = prune;
  }

  /** Counts the completions, and prunes if that is due. It never rejects. */
  pruneIfDue(completions: number, report: Report): Promise<void> | undefined {
    this.#completions += completions;
    if (this.#completions < EVERY_COMPLETIONS && Date.now() < this.#dueAt) return undefined;
    this.#completions = 0;
    this.#dueAt = Date.now() + EVERY_MS;
    return this.#prune(LIMIT).then(
      (pruned) => {
        this.#failures = 0;
        if (pruned >= LIMIT) this.#dueAt = 0;
      },
      (error) => {
        // It runs after the answer, where a frozen process loses its connection. So it gets a second try first.
        if (++this.#failures === 1) this.#dueAt = 0;
        else report(error, { kind: "store" });
      },
    );
  }
}
