import { DueHeap } from "../time/due-heap";
import { isUrgent } from "./admission";
import { PRIORITIES, type Priority } from "./source";

const LAST_URGENT_RANK = PRIORITIES.findLastIndex(isUrgent);

/** Lets one commit run at a time, the most urgent first. */
export class CommitOrder {
  readonly #waiting = new DueHeap<() => void>();
  #busy = false;
  #urgentOnly = false;
  #steppedAside = 0;

  async run(priority: Priority, commit: () => Promise<void>): Promise<void> {
    await this.#waitForTurn(priority);
    try {
      await commit();
    } finally {
      this.#endTurn();
    }
  }

  /** Within `run`, lets urgent commits go ahead until `pending` has settled. It must not write to the store. */
  async stepAsideFor(pending: Promise<void>): Promise<void> {
    this.#steppedAside++;
    this.#endTurn();
    try {
      await pending;
    } finally {
      await this.#waitForTurn("deletion");
      this.#steppedAside--;
    }
  }

  /** A deletion takes several steps, and would otherwise wait for another task's `apply` before each. */
  admitOnlyUrgent(urgentOnly: boolean): void {
    this.#urgentOnly = urgentOnly;
    this.#startNext();
  }

  #waitForTurn(priority: Priority): Promise<void> {
    return new Promise((go) => {
      this.#waiting.push(PRIORITIES.indexOf(priority), go);
      this.#startNext();
    });
  }

  #endTurn(): void {
    this.#busy = false;
    this.#startNext();
  }

  #startNext(): void {
    if (this.#busy) return;
    const next = this.#waiting.pop(this.#urgentOnly || this.#steppedAside > 0 ? LAST_URGENT_RANK : Infinity);
    this.#busy = next !== undefined;
    next?.();
  }
}
