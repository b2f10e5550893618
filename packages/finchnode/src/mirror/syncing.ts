/* Whose history is still arriving. `meta` does not say, and stays partial for good if a source lacks a category. */
import { isObject } from "@hooks/core/provider";
import { isIncomplete } from "../meta";
import type { Snapshot } from "../snapshot";
import type { ReceiptOf } from "./receipts";
import type { FeedState, Visit } from "./state";
import type { EventData } from "./tasks";

const STILL_SYNCING = new Set<unknown>(["not_started", "queued", "syncing"]);

function missingIn({ meta }: Snapshot): unknown[] {
  return isObject(meta) && Array.isArray(meta.missingCategories) ? meta.missingCategories : [];
}

/** Asks the receipts how their syncs have ended. What is known stands while the same categories are missing. */
export async function readSyncs(
  receiptOf: ReceiptOf,
  snapshot: Snapshot,
  known: Visit["syncs"],
): Promise<Visit["syncs"]> {
  if (!isIncomplete(snapshot.meta, "") && missingIn(snapshot).length === 0) return undefined;
  const missing = JSON.stringify([...missingIn(snapshot)].sort());
  const ended = known?.missing === missing ? { ...known.ended } : {};
  for (const { id } of snapshot.receipts) {
    if (ended[id]) continue;
    const status = (await receiptOf(id))?.syncStatus;
    if (!STILL_SYNCING.has(status)) ended[id] = status === "complete" ? "complete" : "short";
  }
  return { missing, ended };
}

function sourcesBehind(snapshot: Snapshot, syncs: Visit["syncs"], category: string): (string | null)[] {
  if (syncs === undefined) return [];
  const isMissing = missingIn(snapshot).includes(category);
  const behind = snapshot.receipts.filter(({ id, categories }) => {
    const ended = syncs.ended[id];
    return categories?.includes(category) !== false && (!ended || (ended === "short" && isMissing));
  });
  // If no receipt owns up to a missing category, any source may lack it.
  if (isMissing && behind.length === 0) return [null];
  return [...new Set(behind.map(({ source }) => source ?? null))];
}

/** What a feed saves of its sources' syncs after a snapshot. */
export function syncingOf(
  saved: FeedState | undefined,
  category: string,
  { snapshot, syncs }: { snapshot?: Snapshot | undefined; syncs?: Visit["syncs"] },
  notice: EventData["notice"],
): Pick<FeedState, "syncing" | "syncEnded"> {
  if (!snapshot) return {};
  const behind = sourcesBehind(snapshot, syncs, category);
  const syncing = behind.length > 0 ? behind : undefined;
  const ended = saved?.syncing?.filter((source) => !behind.includes(source)) ?? [];
  if (ended.length === 0 && !saved?.syncEnded) return { syncing };
  const toldAt = notice?.type.startsWith("sync.")
    ? Date.parse(notice.createdAt ?? "") || undefined
    : undefined;
  const sources = [...new Set([...(saved?.syncEnded?.sources ?? []), ...ended])];
  return {
    syncing,
    syncEnded: { sources, at: ended.length > 0 ? toldAt : (saved?.syncEnded?.at ?? toldAt) },
  };
}
