import type { UnseenRow } from "@hooks/core/provider";
import { names, sourceOf } from "../catch-up/position";
import type { FinchnodeMirrorChange, RecordChange } from "../changes";
import type { FeedState, ListingProgress } from "./state";
import { hasEnded, wasSharedThroughout } from "./terms";

export function isPermitted({ permit }: FeedState, source: string | undefined): boolean {
  return permit?.sources?.includes(source ?? "") !== false;
}

function isHistory(state: FeedState, change: RecordChange & { type: "upsert" }): boolean {
  const { loading, changedFrom, permittedThroughout, syncing, syncEnded, strays } = state;
  if (loading) return true;
  const source = sourceOf(change);
  // A deletion request barred it, even if its receipt stood all the while.
  if (permittedThroughout?.includes(source ?? "") === false) return true;
  // Where records never carry the names that receipts do, their source tells nothing.
  const isNamed = names(state, source);
  const isNewlyShared = changedFrom
    ? !wasSharedThroughout(source, changedFrom, state)
    : !isNamed && strays !== "checked";
  const mayBeAmong = (sources: (string | null)[] = []): boolean =>
    sources.some((each) => !isNamed || source === undefined || each === null || each === source);
  if (isNewlyShared || mayBeAmong(syncing)) return true;
  const arrivedAt = Date.parse(change.changedAt ?? change.record.syncedAt ?? "");
  const cameAfterSync = arrivedAt > (syncEnded?.at ?? Infinity);
  return mayBeAmong(syncEnded?.sources) && !cameAfterSync;
}

/** Adds what a mirror's changes say of themselves, and leaves out the records that a deletion request bars. */
export function explain(
  state: FeedState,
  changes: RecordChange[],
  isOld: (id: string) => boolean = () => false,
): FinchnodeMirrorChange[] {
  return changes.flatMap((change): FinchnodeMirrorChange[] => {
    if (change.type === "delete") return [{ ...change, reason: "deleted" }];
    if (!isPermitted(state, sourceOf(change))) return [];
    return [Object.assign(change, { isNew: true, backfill: isOld(change.id) || isHistory(state, change) })];
  });
}

/** Why a row that a listing did not show must go, if it must. */
export function reasonToDelete(
  state: FeedState,
  { tag, missedBefore }: UnseenRow,
  { partial }: ListingProgress,
): "access_ended" | "missing" | undefined {
  // Here the receipts and the listing agree, even if the listing calls itself incomplete.
  if (!isPermitted(state, tag) && (tag !== undefined || !partial)) return "access_ended";
  if (hasEnded(state, tag)) return "access_ended";
  return missedBefore && !partial ? "missing" : undefined;
}
