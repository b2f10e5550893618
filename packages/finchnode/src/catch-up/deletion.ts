import type { SavedValue } from "@hooks/core/provider";
import type { FeedId } from "../changes";
import { getReceipt, unreadable } from "../endpoints";
import type { ConsentReceipt } from "../resources";
import { type Run, type RunStep, subjectKey } from "./run";

/**
 * Bars a subject after a deletion request. FinchNode may go on serving records under the receipts from
 * before it, so the block stays for as long as one of those could be active.
 */
export interface Block {
  requestedAtMs: number;
  /** The categories that newer receipts cover, each with the sources that only older ones do. */
  permits: [category: string, withheld: string[]][];
  /** What the user list said when there was last found to be no newer receipt. */
  refusedFor?: string;
}

export function blockKey(subject: string): string[] {
  return ["kept", "blocked", subject];
}

export async function blockOf(run: Run, subject: string): Promise<Block | undefined> {
  return run.mirrored ? run.state.get<Block>(blockKey(subject)) : undefined;
}

/** The sources whose records must stay out of a feed's copy. */
export async function withheldSources(run: Run, { subject, category }: FeedId): Promise<string[] | "all"> {
  const block = await blockOf(run, subject);
  if (block === undefined) return [];
  return block.permits.find(([permitted]) => permitted === category)?.[1] ?? "all";
}

/** The writes that delete a subject's positions and jobs. */
export async function erasure(run: Run, subject: string): Promise<SavedValue[]> {
  const writes: SavedValue[] = [];
  for await (const [key] of run.state.list(subjectKey(subject))) writes.push([key, null]);
  return writes;
}

/** Applies a deletion request, once per event. It makes no request, so it works while the API is down. */
export async function* applyDeletion(
  run: Run,
  subject: string,
  eventId: string,
  requestedAtMs: number,
): AsyncGenerator<RunStep> {
  const markerKey = ["kept", "deletion", eventId];
  if (await run.state.get(markerKey)) return;
  // Requests can arrive out of order, and the latest one binds.
  const latest = Math.max(requestedAtMs, (await blockOf(run, subject))?.requestedAtMs ?? requestedAtMs);
  const block: Block = { requestedAtMs: latest, permits: [] };
  yield {
    changes: [{ type: "deletion_requested", subject }],
    save: [...(await erasure(run, subject)), [markerKey, true], [blockKey(subject), block]],
  };
}

/** Works out from the subject's current receipts what a block now permits. `null` lifts it. */
export async function reviewBlock(
  run: Run,
  { requestedAtMs }: Block,
  receiptIds: string[],
): Promise<Block | null> {
  const newer: ConsentReceipt[] = [];
  const older: ConsentReceipt[] = [];
  for (const id of receiptIds) {
    const receipt = await getReceipt(run, id);
    const signedAtMs = Date.parse(receipt.signedAt);
    if (Number.isNaN(signedAtMs)) throw unreadable("a receipt with no usable `signedAt`");
    (receipt.status === "active" && signedAtMs > requestedAtMs ? newer : older).push(receipt);
  }
  if (newer.length > 0 && older.length === 0) return null;

  const sources = (receipts: ConsentReceipt[], category: string): string[] =>
    receipts.flatMap(({ categories, source }) => (categories.includes(category) && source ? source : []));
  const categories = new Set(newer.flatMap((receipt) => receipt.categories));
  return {
    requestedAtMs,
    permits: [...categories].map((category) => {
      const renewed = sources(newer, category);
      return [
        category,
        sources(older, category)
          .filter((source) => !renewed.includes(source))
          .sort(),
      ];
    }),
  };
}
