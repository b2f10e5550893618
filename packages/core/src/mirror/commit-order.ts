import { isUrgent } from "./admission";
import { PRIORITIES, type Priority } from "./source";

const LAST_URGENT_RANK = PRIORITIES.findLastIndex(isUrgent);

/** Whose commit it is. One that has been overtaken goes first, since it only has to find that out and free its rows. */
export interface Committer {
  priority: Priority;
  overtaken?: boolean;
}

export const AT_ONCE: Committer = { priority: "deletion" };

const rankOf = ({ priority, overtaken }: Committer): number => (overtaken ? 0 : PRIORITIES.indexOf(priority));

/** Lets one commit run at a time, the most urgent first. */
export class CommitOrder {
  readonly #waiting = new Set<{ committer: Committer; go(): void }>();
  #busy = false;
  #urgentOnly = false;
  #steppedAside = 0;

  async run(committer: Committer, commit: () => Promise<void>): Promise<void> {
    await this.#waitForTurn(committer);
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
      await this.#waitForTurn(AT_ONCE);
      this.#steppedAside--;
    }
  }

  /** A deletion takes several steps, and would otherwise wait for another task's `apply` before each. */
  admitOnlyUrgent(urgentOnly: boolean): void {
    this.#urgentOnly = urgentOnly;
    this.#startNext();
  }

  #waitForTurn(committer: Committer): Promise<void> {
    return new Promise((go) => {
      this.#waiting.add({ committer, go });
      this.#startNext();
    });
  }

  #endTurn(): void {
    this.#busy = false;
    this.#startNext();
  }

  #startNext(): void {
    if (this.#busy) return;
    const [next] = [...this.#waiting].sort((a, b) => rankOf(a.committer) - rankOf(b.committer));
    const isUrgentOnly = this.#urgentOnly || this.#steppedAside > 0;
    if (next === undefined || (isUrgentOnly && rankOf(next.committer) > LAST_URGENT_RANK)) return;
    this.#waiting.delete(next);
    this.#busy = true;
    next.go();
  }
}
