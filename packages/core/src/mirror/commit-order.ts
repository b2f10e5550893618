import { DueHeap } from "../time/due-heap";
import { isUrgent } from "./admission";
import { PRIORITIES, type Priority } from "./source";

const LAST_URGENT_RANK = PRIORITIES.findLastIndex(isUrgent);

/** Lets one commit run at a time, the most urgent first. */
export class CommitOrder {
  readonly #waiting = new DueHeap<() => void>();
  #busy = false;
  #urgentOnly = false;

  async run(priority: Priority, commit: () => Promise<void>): Promise<void> {
    await new Promise<void>((go) => {
      this.#waiting.push(PRIORITIES.indexOf(priority), go);
      this.#startNext();
    });
    try {
      await commit();
    } finally {
      this.#busy = false;
      this.#startNext();
    }
  }

  /** A deletion takes several steps, and would otherwise wait for another task's `apply` before each. */
  admitOnlyUrgent(urgentOnly: boolean): void {
    this.#urgentOnly = urgentOnly;
    this.#startNext();
  }

  #startNext(): void {
    if (this.#busy) return;
    const next = this.#waiting.pop(this.#urgentOnly ? LAST_URGENT_RANK : Infinity);
    this.#busy = next !== undefined;
    next?.();
  }
}
