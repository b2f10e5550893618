import type { SavedValue } from "@hooks/core/provider";
import { savedFeeds, subjectKey } from "../catch-up/position";
import type { ChangeCause } from "../changes";
import { listedKey, type Run, type RunStep, type Steps } from "./state";
import { causeOf, type DeletionData, visitTask } from "./tasks";

/**
 * Bars a subject after a deletion request. FinchNode may go on serving records under the receipts from
 * before it, so the block stays for as long as one of those could be active.
 */
export interface Block {
  requestedAtMs: number;
  /** Only release 0.1.0 reads this, and fills it in itself. */
  permits: [];
}

export const blockKey = (subject: string): string[] => ["kept", "blocked", subject];

/** The writes that delete what is saved of a subject's records. A feed's task does nothing once its state is gone. */
async function erasure(run: Run, subject: string): Promise<SavedValue[]> {
  const writes: SavedValue[] = [];
  for await (const [key] of run.state.list(subjectKey(subject))) writes.push([key, null]);
  return writes;
}

/** Ends access to all of a subject's feeds. */
export async function endAccess(run: Run, subject: string, cause: ChangeCause = {}): Promise<RunStep> {
  const feeds = await savedFeeds(run.state, [subject]);
  return {
    changes: feeds.map(({ category }) => ({ type: "access_ended", subject, category, ...cause })),
    save: [...(await erasure(run, subject)), [listedKey(subject), null]],
  };
}

/** Applies a deletion request, once per event. It makes no request, so it works while the API is down. */
export async function* applyDeletion(run: Run, request: DeletionData): Steps {
  const { subject, eventId } = request;
  const markerKey = ["kept", "deletion", eventId];
  const [applied, before] = await run.state.getMany<Block>([markerKey, blockKey(subject)]);
  if (applied) return;
  // Requests can arrive out of order, and the latest one binds.
  const requestedAtMs = Math.max(request.requestedAtMs, before?.requestedAtMs ?? -Infinity);
  // On its own, so that nothing more is loaded even if the deletion is refused.
  yield { changes: [], save: [[blockKey(subject), { requestedAtMs, permits: [] } satisfies Block]] };
  yield {
    changes: [{ type: "deletion_requested", subject, ...causeOf(request) }],
    save: [...(await erasure(run, subject)), [markerKey, true]],
    // A consent that is newer than the request may have been loaded already.
    tasks: run.selection.has({ subject }) ? [visitTask("event", subject)] : [],
  };
}
