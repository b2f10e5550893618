import { type Admission, isUrgent } from "./admission";
import type { Entry, Queue } from "./queue";
import { PRIORITIES, type Priority, type RowKey } from "./source";
import type { Author } from "./writer";

/** A task that is running. */
export interface Lane extends Author {
  stop(): void;
  /** It should stop once its current step is written. */
  givingWay: boolean;
  writing: boolean;
  steps: number;
}

/** How far down a line to look for a task whose rows are free. */
const LOOK_AHEAD = 32;
/** A task keeps its rows from a less urgent one for this many steps. */
const STEPS_BEFORE_GIVING_WAY = 20;

const rankOf = (priority: Priority): number => PRIORITIES.indexOf(priority);

function overlap(a: RowKey | undefined, b: RowKey | undefined): boolean {
  return (
    a !== undefined && b !== undefined && a.every((part, index) => index >= b.length || part === b[index])
  );
}

/** Chooses the tasks that run. Each class has lanes of its own, so that none waits for another's to be free. */
export class Lanes {
  readonly running = new Set<Lane>();
  readonly #queue: Queue;
  readonly #admission: Admission;
  readonly #perClass: number;

  constructor(queue: Queue, admission: Admission, perClass: number) {
    this.#queue = queue;
    this.#admission = admission;
    this.#perClass = perClass;
  }

  has({ id }: Entry): boolean {
    return this.#some(({ entry }) => entry.id === id);
  }

  #some(test: (lane: Lane) => boolean): boolean {
    for (const lane of this.running) if (test(lane)) return true;
    return false;
  }

  /** Whether the lane can do nothing until the rate limit allows it. */
  isHeldUp(lane: Lane): boolean {
    return !lane.writing && this.#admission.isWaiting(lane);
  }

  /** Opens a lane for each task that can start now, and gives those lanes. */
  fill(allowed: (priority: Priority) => boolean): Lane[] {
    const mustWait = (priority: Priority): number =>
      Number(!isUrgent(priority) && this.#admission.waitMs(priority) > 0);
    const order = this.#admission
      .order()
      .filter(allowed)
      .sort((a, b) => mustWait(a) - mustWait(b));
    const opened: Lane[] = [];
    const skipped: Entry[] = [];
    const last: Entry[] = [];
    // A task that waits for its rows keeps them from those behind it, or they would take turns to keep it out.
    const isBehind = (entry: Entry): boolean => skipped.some(({ rows }) => overlap(rows, entry.rows));
    for (const priority of order) {
      let free = this.#perClass - [...this.running].filter((lane) => lane.priority === priority).length;
      for (let looked = 0; free > 0 && looked < LOOK_AHEAD; ) {
        const entry = this.#queue.take(priority);
        if (entry === undefined) break;
        if (entry.last && this.#hasWorkAhead(entry, skipped)) {
          last.push(entry);
        } else if (!isBehind(entry) && this.#makeRoom(entry, order)) {
          opened.push(this.#open(entry));
          free--;
        } else {
          skipped.push(entry);
          looked++;
        }
      }
    }
    for (const entry of [...skipped, ...last]) this.#queue.giveBack(entry);
    return opened;
  }

  #hasWorkAhead(entry: Entry, skipped: Entry[]): boolean {
    const rank = rankOf(entry.priority);
    const isAhead = ({ priority }: { priority: Priority }): boolean => rankOf(priority) <= rank;
    const isInLine = PRIORITIES.slice(0, rank).some((priority) => this.#queue.hasInLine(priority));
    return isInLine || this.#some(isAhead) || skipped.some(isAhead);
  }

  /** Gives whether the task's rows are free. If they are not, and its turn has come, their holders are stopped. */
  #makeRoom(entry: Entry, order: Priority[]): boolean {
    const { priority } = entry;
    const holders = [...this.running].filter(
      (lane) => lane.entry.id === entry.id || overlap(lane.entry.rows, entry.rows),
    );
    for (const lane of holders) {
      const overtakesLast = priority === lane.priority && lane.entry.last === true && !entry.last;
      const outranks = overtakesLast || rankOf(priority) < rankOf(lane.priority);
      const isNext = overtakesLast || order.indexOf(priority) < order.indexOf(lane.priority);
      if (outranks && isUrgent(priority)) {
        lane.overtaken = true;
        lane.stop();
      } else if (outranks && this.isHeldUp(lane)) {
        // Only if that helps: while both would wait, the holder keeps its place.
        if (this.#admission.waitMs(priority) === 0 && this.#admission.waitMs(lane.priority) > 0) lane.stop();
      } else if (isNext && this.#admission.waitMs(priority) === 0) {
        lane.givingWay ||= outranks || lane.steps >= STEPS_BEFORE_GIVING_WAY;
      }
    }
    return holders.length === 0;
  }

  #open(entry: Entry): Lane {
    const controller = new AbortController();
    const lane: Lane = {
      entry,
      priority: entry.priority,
      signal: controller.signal,
      stop: () => controller.abort(),
      givingWay: false,
      writing: false,
      steps: 0,
    };
    this.running.add(lane);
    return lane;
  }
}
