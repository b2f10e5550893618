/* What may be loaded of a subject who has asked for deletion. In doubt, deleted data stays out. */
import { isId, unreadable } from "../endpoints";
import { isIncomplete } from "../meta";
import type { Snapshot } from "../snapshot";
import type { Block } from "./deletion";
import type { Receipt, ReceiptOf } from "./receipts";
import type { FeedState, Run } from "./state";

/** The categories that may be loaded in spite of a block, each with the only sources that may if some may not. */
export type Permits = Map<string, string[] | undefined>;

/** A subject's receipts, by whether they are from after the request. */
interface Receipts {
  newer: Receipt[];
  older: Receipt[];
  /** The answer did not call itself incomplete. */
  isWhole: boolean;
}

async function receiptsOf(
  { requestedAtMs }: Block,
  snapshot: Snapshot,
  receiptOf: ReceiptOf,
): Promise<Receipts> {
  const receipts: Receipts = { newer: [], older: [], isWhole: !isIncomplete(snapshot.meta, "") };
  for (const { id } of snapshot.receipts) {
    const receipt = await receiptOf(id);
    if (!receipt) throw unreadable("a snapshot that lists a receipt which it then could not find");
    const signedAtMs = Date.parse(receipt.signedAt);
    if (Number.isNaN(signedAtMs)) throw unreadable("a receipt with no usable `signedAt`");
    const isNewer = receipt.status === "active" && signedAtMs > requestedAtMs;
    (isNewer ? receipts.newer : receipts.older).push(receipt);
  }
  return receipts;
}

function permitsUnder(run: Run, { newer, older, isWhole }: Receipts, inForce: Permits): Permits | "all" {
  // A snapshot of some categories need not list the receipts of the others.
  if (isWhole && newer.length > 0 && older.length === 0 && !run.selection.categories) return "all";

  const permits: Permits = new Map();
  for (const category of new Set(newer.flatMap(({ categories }) => categories))) {
    if (run.selection.categories?.has(category) === false) continue;
    const covers = ({ categories }: Receipt): boolean => categories.includes(category);
    const wasOpen = inForce.has(category) && inForce.get(category) === undefined;
    const isOpen = !older.some(covers) && (isWhole || wasOpen);
    // While there may be an older receipt, a record gets in only if it and a newer receipt name the same source.
    const named = newer.filter(covers).map(({ source }) => source);
    permits.set(category, isOpen ? undefined : [...new Set(named.filter(isId))].sort());
  }
  return permits;
}

function isWider(permits: Permits | "all", inForce: Permits): boolean {
  if (permits === "all") return true;
  return [...permits].some(([category, sources]) => {
    if (!inForce.has(category)) return true;
    const before = inForce.get(category);
    return before !== undefined && (sources?.some((source) => !before.includes(source)) ?? true);
  });
}

/**
 * Works out from the subject's receipts what a block permits. Gives `"all"` if none is from before the request.
 * More is permitted than before only as far as a second reading agrees.
 */
export async function permitsOf(
  run: Run,
  block: Block,
  feeds: ReadonlyMap<string, FeedState>,
  { snapshot, receiptOf }: { snapshot: Snapshot; receiptOf: ReceiptOf },
  readAgain: () => Promise<Snapshot | undefined>,
): Promise<Permits | "all"> {
  const inForce: Permits = new Map();
  for (const [category, { permit }] of feeds) {
    if (permit?.requestedAtMs === block.requestedAtMs) inForce.set(category, permit.sources);
  }
  const first = await receiptsOf(block, snapshot, receiptOf);
  const permits = permitsUnder(run, first, inForce);
  if (!isWider(permits, inForce)) return permits;

  const again = await readAgain();
  if (again === undefined) return new Map();
  const isOlder = (id: string): boolean => first.older.some((receipt) => receipt.id === id);
  const second = await receiptsOf(block, again, (id) => receiptOf(id, isOlder(id) ? 1 : 2));
  const agreed: Receipts = {
    newer: first.newer.filter(({ id }) => second.newer.some((receipt) => receipt.id === id)),
    older: [...first.older, ...second.older],
    isWhole: first.isWhole && second.isWhole,
  };
  return permitsUnder(run, agreed, inForce);
}
