/* What a change of consent means for the rows of one feed. */
import { names, sourcesIn, type Terms } from "../catch-up/position";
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
