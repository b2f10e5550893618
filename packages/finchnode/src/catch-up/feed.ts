import type { SavedState, Step } from "@hooks/core/provider";
import type { FeedId, FinchnodeChange, RecordChange } from "../changes";
import {
  type Call,
  changeCursorOf,
  changePages,
  hasId,
  isAccessEnded,
  isCursorRejected,
  recordPages,
  unreadable,
  upsertOf,
} from "../endpoints";
import { isIncomplete } from "../meta";
import { feedKey, hasUnnamedSource, type Position, partialIn, sourcesIn, type Terms } from "./position";

type Steps<Result = void> = AsyncGenerator<Step<FinchnodeChange>, Result>;

interface Listing {
  records: Map<string, RecordChange>;
  cursor: string | undefined;
  partial: Position["partial"];
  hasNameless: boolean;
}

function isUnder(saved: Position, { consent, receipts }: Terms): boolean {
  if (receipts !== undefined && receipts !== saved.receipts) return false;
  return consent === undefined || (consent === saved.consent && saved.strays !== "new");
}

/** Whether a receipt or a source that the feed was listed under has gone. */
function hasShrunk(saved: Position, now: Terms): boolean {
  const [before, after] = [sourcesIn(saved), sourcesIn(now)];
  return (now.receipts ?? now.consent) !== undefined && before.some((source) => !after.includes(source));
}

/** Replaces all that the caller holds for a feed. */
function* replace(
  feed: FeedId,
  changes: FinchnodeChange[],
  position: Position | null,
): Generator<Step<FinchnodeChange>> {
  // The caller can stop halfway. The next run must then know the feed, and list it again.
  yield { changes: [], save: [[feedKey(feed), {}]] };
  yield { changes, save: [[feedKey(feed), position]] };
}

/** Reads the change feed to its end. Returns `false` if only a listing can tell what is there. */
async function* follow(call: Call, feed: FeedId, saved: Position): Steps<boolean> {
  let { strays } = saved;
  try {
    for await (const { changes, cursor } of changePages(call, feed, saved.cursor)) {
      if (changes === undefined) return false;
      if (hasUnnamedSource(changes, saved)) strays ??= "new";
      yield { changes, save: [[feedKey(feed), { ...saved, cursor, strays }]] };
    }
    return true;
  } catch (error) {
    if (isCursorRejected(error)) return false;
    throw error;
  }
}

/** With `times` 2, a record is absent only if both readings lack it. */
async function readListing(call: Call, feed: FeedId, times: number): Promise<Listing> {
  const listing: Listing = { records: new Map(), cursor: undefined, partial: undefined, hasNameless: false };
  let isFirst = true;
  for (let time = 0; time < times && !listing.partial; time++) {
    for await (const page of recordPages(call, feed, { expectsRecords: times === 1 })) {
      // The first page's cursor, so that changes made during the listing are not skipped.
      if (isFirst) listing.cursor = changeCursorOf(page);
      isFirst = false;
      if (isIncomplete(page.meta, feed.category)) listing.partial = partialIn(page.meta, feed.category);
      for (const record of page.data) {
        if (hasId(record)) listing.records.set(record.id, upsertOf(feed, record));
        else listing.hasNameless = true;
      }
    }
  }
  return listing;
}

async function* list(call: Call, feed: FeedId, terms: Terms, saved: Position | undefined): Steps {
  const { records, cursor, partial, hasNameless } = await readListing(call, feed, saved ? 2 : 1);
  const upserts = [...records.values()];
  const position: Position = { ...terms, cursor, partial };
  if (hasUnnamedSource(upserts, terms))
    position.strays = saved?.strays && saved.consent === terms.consent ? "checked" : "new";
  // Ended consent outweighs a listing's doubts: what it hides returns once it is whole.
  const mustReset = saved !== undefined && hasShrunk(saved, terms);
  if (!hasNameless && (!partial || mustReset)) {
    yield* replace(feed, [{ type: "reset", ...feed }, ...upserts], position);
    return;
  }
  // A reset could drop a record that is hidden or has lost its id, so the others are passed on without one.
  yield { changes: [], save: [[feedKey(feed), { consent: saved?.consent, receipts: saved?.receipts }]] };
  yield { changes: upserts, save: hasNameless ? [] : [[feedKey(feed), position]] };
  if (hasNameless) throw unreadable("a record with no `id`");
}

/** Brings one feed up to date: from its cursor if that can be trusted, and otherwise by a full listing. */
export async function* readFeed(call: Call, state: SavedState, feed: FeedId, terms: Terms): Steps {
  const saved = await state.get<Position>(feedKey(feed));
  try {
    const followed =
      saved?.cursor !== undefined && isUnder(saved, terms) && (yield* follow(call, feed, saved));
    if (!followed || saved.partial) yield* list(call, feed, terms, saved);
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    if (saved) yield* replace(feed, [{ type: "access_ended", ...feed }], null);
  }
}
