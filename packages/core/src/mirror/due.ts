import { isUrgent } from "./admission";
import type { Budget } from "./budget";
import type { Entry } from "./queue";

/** Whether someone waits for the task: it is a deletion, or an event's read that has not failed. */
export function isPressing({ priority, saved }: Entry): boolean {
  return isUrgent(priority) || (priority === "event" && saved.failure === undefined);
}

/** A pause holds back all but what is pressing. */
export function dueAtOf(entry: Entry, pausedUntil: number): number {
  return Math.max(entry.saved.dueAt, isPressing(entry) && !entry.last ? 0 : pausedUntil);
}

/** When the first of the tasks is due and the budget allows it a request. */
export function nextDueAt(
  entries: Iterable<Entry>,
  { now, pausedUntil }: { now: number; pausedUntil: number },
  { budget, aheadMs }: { budget: Budget; aheadMs: number },
): number {
  let soonest = Infinity;
  for (const entry of entries) {
    const { priority } = entry;
    const mustWait = priority !== "deletion" && budget.waitMs(priority, aheadMs) > 0;
    // A check that has used up its share returns when it can make a batch of requests, not for each one.
    const allowedAt = mustWait ? now + budget.waitMs(priority, aheadMs / 2) : 0;
    soonest = Math.min(soonest, Math.max(dueAtOf(entry, pausedUntil), allowedAt));
  }
  return soonest;
}
