import type { SavedState, Step } from "@hooks/core/provider";
import type { FeedId, FinchnodeChange, RecordChange } from "../changes";
import {
  type Call,
  changeCursorOf,
  changePages,
  hasId,
  isAccessEnded,
  isCursorRejected,
  isId,
  recordPages,
  unreadable,
  upsertOf,
} from "../endpoints";
import { isIncomplete } from "../meta";
import {
  feedKey,
  hasUnnamedSource,
  type Position,
  partialIn,
  sourceOf,
  sourcesIn,
  type Terms,
} from "./position";

type Steps<Result = void> = AsyncGenerator<Step<FinchnodeChange>, Result>;

/** What a run has found out about a feed's consent. */
export interface Findings {
  terms: Terms;
  /** Why no snapshot came. A receipt may then have ended, which only a listing would show. */
  snapshotError?: unknown;
}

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
  const named = sourcesIn(saved);
  // Of several sources that only the user list named, some may never have shared this category.
  const isVague = saved.receipts === undefined && named.length > 1;
  const before =
    isVague && saved.heldSources
      ? named.filter((source) => saved.heldSources?.includes(source as string))
      : named;
  const after = sourcesIn(now);
  return (now.receipts ?? now.consent) !== undefined && before.some((source) => !after.includes(source));
}

function sourcesOf(changes: RecordChange[]): string[] {
  return [...new Set(changes.map(sourceOf).filter(isId))];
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

/** Reads the change feed to its end. Returns the position there, or nothing if only a listing can tell. */
async function* follow(call: Call, feed: FeedId, saved: Position): Steps<Position | undefined> {
  let position = saved;
  try {
    for await (const { changes, cursor } of changePages(call, feed, saved.cursor)) {
      if (changes === undefined) return undefined;
      const { strays, heldSources } = position;
      position = {
        ...position,
        cursor,
        strays: strays ?? (hasUnnamedSource(changes, saved) ? "new" : undefined),
        heldSources: heldSources && [...new Set([...heldSources, ...sourcesOf(changes)])],
      };
      yield { changes, save: [[feedKey(feed), position]] };
    }
    return position;
  } catch (error) {
    if (isCursorRejected(error)) return undefined;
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

async function* list(
  call: Call,
  feed: FeedId,
  { terms, snapshotError }: Findings,
  saved: Position | undefined,
): Steps {
  const { records, cursor, partial, hasNameless } = await readListing(call, feed, saved ? 2 : 1);
  const upserts = [...records.values()];
  const listedSources = sourcesOf(upserts);
  const position: Position = { ...terms, cursor, partial, heldSources: listedSources };
  if (hasUnnamedSource(upserts, terms))
    position.strays = saved?.strays && saved.consent === terms.consent ? "checked" : "new";
  // Ended consent outweighs a listing's doubts: what it hides returns once it is whole.
  const mustReset = saved !== undefined && hasShrunk(saved, terms);
  if (!hasNameless && (!partial || mustReset)) {
    yield* replace(feed, [{ type: "reset", ...feed }, ...upserts], position);
    return;
  }
  // A reset could drop a record that is hidden or has lost its id, so the others are passed on without one.
  const heldBefore = saved ? (saved.heldSources ?? sourcesIn(saved).filter(isId)) : [];
  const absentSources = heldBefore.filter((source) => !listedSources.includes(source));
  position.heldSources = [...listedSources, ...absentSources];
  const { consent, receipts, heldSources } = saved ?? {};
  yield { changes: [], save: [[feedKey(feed), { consent, receipts, heldSources }]] };
  yield { changes: upserts, save: hasNameless ? [] : [[feedKey(feed), position]] };
  if (hasNameless) throw unreadable("a record with no `id`");
  // Only the snapshot could tell whether their records are hidden or no longer shared.
  if (snapshotError && absentSources.length > 0) throw snapshotError;
}

/** Brings one feed up to date: from its cursor if that can be trusted, and otherwise by a full listing. */
export async function* readFeed(call: Call, state: SavedState, feed: FeedId, findings: Findings): Steps {
  const saved = await state.get<Position>(feedKey(feed));
  try {
    const canFollow = saved?.cursor !== undefined && isUnder(saved, findings.terms);
    const followed = canFollow ? yield* follow(call, feed, saved) : undefined;
    if (!followed || followed.partial || findings.snapshotError) {
      const { heldSources } = followed ?? saved ?? {};
      yield* list(call, feed, findings, saved && { ...saved, heldSources });
    }
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    if (saved) yield* replace(feed, [{ type: "access_ended", ...feed }], null);
  }
}
