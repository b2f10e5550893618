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

/** They are not for a subject that the user list left out. */
function areKnown({ consent, receipts }: Terms): boolean {
  return (receipts ?? consent) !== undefined;
}

function union<Item>(a: Item[], b: Item[]): Item[] {
  return [...new Set([...a, ...b])];
}

function sourcesOf(changes: RecordChange[]): string[] {
  return [...new Set(changes.map(sourceOf).filter(isId))];
}

function heldSourcesOf(position: Position): string[] {
  return position.heldSources ?? sourcesIn(position).filter(isId);
}

/** The sources under whose consent the caller may hold records. */
function consentingSources(position: Position): unknown[] {
  const { receipts, heldSources, earlierSources = [] } = position;
  const named = sourcesIn(position);
  // Of several sources that only the user list named, some may never have shared this category.
  const isVague = receipts === undefined && named.length > 1;
  const sharing =
    isVague && heldSources ? named.filter((source) => heldSources.includes(source as string)) : named;
  return union(earlierSources, sharing);
}

/** Whether a receipt or a source that the feed was listed under has gone. */
function hasShrunk(saved: Position, now: Terms): boolean {
  if (!areKnown(now)) return false;
  const current = sourcesIn(now);
  return consentingSources(saved).some((source) => !current.includes(source));
}

/** For a caller who may hold the records of both positions. It has no cursor, so it calls for a listing. */
function holdingBoth(before: Position = {}, after: Position = {}): Position {
  return {
    heldSources: union(heldSourcesOf(before), heldSourcesOf(after)),
    earlierSources: union(consentingSources(before), consentingSources(after)),
  };
}

/** The caller can stop anywhere in a page, so `meanwhile` is saved first, and must hold true wherever it does. */
function* deliver(
  feed: FeedId,
  changes: FinchnodeChange[],
  { meanwhile, after }: { meanwhile: Position; after: Position | null },
): Generator<Step<FinchnodeChange>> {
  yield { changes: [], save: [[feedKey(feed), meanwhile]] };
  yield { changes, save: [[feedKey(feed), after]] };
}

/** Reads the change feed as far as it can. Short of its end, only a listing can tell what is there. */
async function* follow(
  call: Call,
  feed: FeedId,
  saved: Position,
): Steps<{ position: Position; reachedEnd: boolean }> {
  let position = saved;
  try {
    for await (const { changes, cursor } of changePages(call, feed, saved.cursor)) {
      if (changes === undefined) return { position, reachedEnd: false };
      const { strays, heldSources } = position;
      const meanwhile: Position = {
        ...position,
        strays: strays ?? (hasUnnamedSource(changes, saved) ? "new" : undefined),
        heldSources: heldSources && union(heldSources, sourcesOf(changes)),
      };
      const hasNewSource =
        meanwhile.strays !== strays || meanwhile.heldSources?.length !== heldSources?.length;
      position = { ...meanwhile, cursor };
      if (hasNewSource) yield* deliver(feed, changes, { meanwhile, after: position });
      else yield { changes, save: [[feedKey(feed), position]] };
    }
    return { position, reachedEnd: true };
  } catch (error) {
    if (isCursorRejected(error)) return { position, reachedEnd: false };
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
  if (saved && !areKnown(terms)) position.earlierSources = consentingSources(saved);
  if (hasUnnamedSource(upserts, terms))
    position.strays = saved?.strays && saved.consent === terms.consent ? "checked" : "new";
  // Ended consent outweighs a listing's doubts: what it hides returns once it is whole.
  const mustReset = saved !== undefined && hasShrunk(saved, terms);
  const meanwhile = holdingBoth(saved, position);
  if (!hasNameless && (!partial || mustReset)) {
    yield* deliver(feed, [{ type: "reset", ...feed }, ...upserts], { meanwhile, after: position });
    return;
  }
  // A reset could drop a record that is hidden or has lost its id, so the others are passed on without one.
  yield* deliver(feed, upserts, {
    meanwhile,
    after: hasNameless ? meanwhile : { ...position, ...meanwhile },
  });
  if (hasNameless) throw unreadable("a record with no `id`");
  // Only the snapshot could tell whether their records are hidden or no longer shared.
  const lacksSource = heldSourcesOf(meanwhile).some((source) => !listedSources.includes(source));
  if (snapshotError && lacksSource) throw snapshotError;
}

/** Brings one feed up to date: from its cursor if that can be trusted, and otherwise by a full listing. */
export async function* readFeed(call: Call, state: SavedState, feed: FeedId, findings: Findings): Steps {
  const saved = await state.get<Position>(feedKey(feed));
  try {
    const canFollow = saved?.cursor !== undefined && isUnder(saved, findings.terms);
    const followed = canFollow ? yield* follow(call, feed, saved) : undefined;
    if (!followed?.reachedEnd || followed.position.partial || findings.snapshotError) {
      const { heldSources } = followed?.position ?? saved ?? {};
      yield* list(call, feed, findings, saved && { ...saved, heldSources });
    }
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    // Pages of this run may have moved it.
    const latest = await state.get<Position>(feedKey(feed));
    if (!latest) return;
    yield* deliver(feed, [{ type: "access_ended", ...feed }], {
      meanwhile: holdingBoth(latest),
      after: null,
    });
  }
}
