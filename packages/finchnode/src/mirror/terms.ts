/* What a change of consent means for the rows of one feed. */
import { names, receiptsIn, sourcesIn, type Terms } from "../catch-up/position";
import { isId } from "../endpoints";
import type { FeedState } from "./state";

/** A feed's state under other terms. It remembers the sources that these no longer name. */
export function underTerms(state: FeedState, { consent, receipts }: Terms): FeedState {
  const current = sourcesIn({ consent, receipts });
  const known = new Set([...(state.formerSources ?? []), ...sourcesIn(state).filter(isId)]);
  const former = [...known].filter((source) => !current.includes(source));
  return { ...state, consent, receipts, formerSources: former.length > 0 ? former : undefined };
}

/** Whether consent for a source has ended. A receipt with no source could be any source's. */
export function hasEnded(state: FeedState, source: string | undefined): boolean {
  const isFormer = source !== undefined && state.formerSources?.includes(source) === true;
  return isFormer && !names(state, source) && !sourcesIn(state).includes(null);
}

/** Whether consent for a source surely stands. Of several that the user list names, any may have lost the category. */
export function isCovered(terms: Terms, source: string | undefined): boolean {
  const sources = sourcesIn(terms);
  return sources.includes(source) && (terms.receipts !== undefined || sources.length === 1);
}

/** Whether one consent covered a source from one set of terms to the next. A renewal may have followed a gap. */
export function wasSharedThroughout(source: string | undefined, before: Terms, now: Terms): boolean {
  if (before.receipts === undefined || now.receipts === undefined) return names(before, source);
  const earlier = new Set(receiptsIn(before.receipts).map(([id]) => id));
  return receiptsIn(now.receipts).some(
    ([id, named]) => earlier.has(id) && (source === undefined || named === source),
  );
}
