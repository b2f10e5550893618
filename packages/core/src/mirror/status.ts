import { decodeValue } from "../catch-up/state";
import { isUrgent } from "./admission";
import type { FailingSummary } from "./failures";
import type { Layout } from "./layout";
import { readPlan } from "./plan";
import type { SharedSettings } from "./settings";
import type { MirrorSource } from "./source";
import type { MirrorStatus } from "./types";
import { wakePages } from "./wakes";

export const toDate = (ms: number | undefined): Date | undefined =>
  ms === undefined ? undefined : new Date(ms);

/** Without the source, events that no writer has seen yet cannot be told apart, and are left out. */
export async function readStatus(
  { store, now }: SharedSettings,
  layout: Layout,
  source: MirrorSource<unknown, never> | undefined,
): Promise<MirrorStatus> {
  const [{ plan, lastEvent, dueAt }, [summary]] = await Promise.all([
    readPlan(store, layout),
    store.readState([layout.failing]),
  ]);
  const failing = summary ? decodeValue<FailingSummary>(summary) : { count: 0, first: [] };
  let oldestDeletionAt = plan.oldestDeletionAt ?? Infinity;
  if (source && lastEvent && lastEvent.nonce !== plan.seenEvent) {
    for await (const wakes of wakePages(store, layout)) {
      for (const { key, data, at = lastEvent.at } of wakes) {
        if (isUrgent(source.rulesFor({ key, data }).priority))
          oldestDeletionAt = Math.min(oldestDeletionAt, at);
      }
    }
  }
  const reselected =
    source !== undefined && plan.selection !== undefined && plan.selection !== source.selection;
  const shown = reselected ? {} : plan.shown;
  const { lastError, load } = plan;
  return {
    lastCompleteAt: toDate(shown.completeAt),
    lastComparedAt: toDate(shown.comparedAt),
    lastCheckedAt: toDate(shown.checkedAt),
    lastEventAt: toDate(lastEvent?.at),
    lastChangeAt: toDate(plan.lastChangeAt),
    lastError: lastError && { at: new Date(lastError.at), message: lastError.message },
    failing: failing.first.map(({ about = {}, code, message, attempts, since, retryAt }) => ({
      about,
      code,
      message,
      attempts,
      since: new Date(since),
      retryAt: new Date(retryAt),
    })),
    failingCount: failing.count,
    load: load && { startedAt: new Date(load.startedAt), changes: load.rows, readsLeft: load.waiting },
    oldestDeletionMs: oldestDeletionAt === Infinity ? undefined : Math.max(0, now() - oldestDeletionAt),
    nextDueAt: new Date(Math.max(reselected ? 0 : dueAt, now())),
  };
}
