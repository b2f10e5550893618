import { advance, frontier, type Gap, lastMinute, openAt, type Place, queryFor } from "./paging";
import { floorToMinute, type Listing, MAX_PAGE_SIZE, type Page, queryPage, type Result } from "./query";

/** Where a scan starts or resumes. Once it ends, it goes back to the first of its gaps. */
export interface Position {
  place: Place;
  gaps: Gap[];
}

export interface ScanStep {
  results: Result[];
  /** The results that are not rows. */
  others: number;
  /** Safe to save once `results` are dealt with. */
  position: Position;
  /** On the last step only: the minutes that the scan could not finish. */
  gaps?: Gap[];
  /** No write that this scan may miss has a time before this minute. */
  horizon: number;
}

export interface ScanOptions {
  overlapMs: number;
  now: () => number;
  signal: AbortSignal | undefined;
  /** Even a first answer that is empty is not believed at once. */
  expectsRows?: boolean | undefined;
}

const MAX_GAPS = 100;
/** Twice the assumed result cap. Past it a minute's rows may repeat, and memory stays flat. */
const MAX_REMEMBERED_IDS = 20_000;

export function positionAt(minute: number): Position {
  return { place: openAt(minute), gaps: [] };
}

function isEmptyEnd(page: Page | undefined): boolean {
  return (
    page !== undefined && page.results.length + page.others === 0 && !page.nextCursor && !page.hasNameless
  );
}

/** Leaves out the rows that overlapping pages repeat. It lasts for one scan, so no later version is hidden. */
class Repeats {
  #minute: number | undefined;
  #ids = new Set<string>();

  /** Whether every row handed on in this minute is remembered. */
  knows(minute: number): boolean {
    return minute === this.#minute && this.#ids.size < MAX_REMEMBERED_IDS;
  }

  without(page: Page): Result[] {
    const fresh = page.results.filter(
      ({ id, minute = this.#minute }) => minute !== this.#minute || !this.#ids.has(id),
    );
    const newest = lastMinute(page) ?? this.#minute;
    if (newest !== this.#minute) this.#ids = new Set();
    this.#minute = newest;
    for (const { id, minute = newest } of page.results) {
      if (minute === newest && this.#ids.size < MAX_REMEMBERED_IDS) this.#ids.add(id);
    }
    return fresh;
  }
}

/**
 * Reads a listing from a position to its end, one step per request. Every row that stands still meanwhile
 * is given or lies in a gap. Rows written meanwhile have times that the final position has not passed.
 */
export async function* scan(
  listing: Listing,
  start: Position,
  { overlapMs, now, signal, expectsRows = false }: ScanOptions,
): AsyncGenerator<ScanStep> {
  const stop = new AbortController();
  const follow = (): void => stop.abort(signal?.reason);
  const ask = (place: Place): Promise<Page | undefined> => {
    const asking = queryPage(listing, queryFor(place), stop.signal);
    // It runs while the caller handles the page before, and the caller may never come back for it.
    asking.catch(() => {});
    return asking;
  };

  const beganAt = now();
  const repeats = new Repeats();
  let { place, gaps } = start;
  let horizon = frontier(place);
  let hasDate: boolean | undefined;
  let sawResults = false;

  function moveHorizon(page: Page): void {
    if (hasDate) return;
    hasDate ??= page.startedAtMs !== undefined;
    // With no `Date`, the provider's clock has at least reached its newest row. Ours gives only a duration.
    const startedAtMs = hasDate ? page.startedAtMs : (lastMinute(page) ?? 0) - Math.max(0, now() - beganAt);
    // `Date` overrules the start, which may be a `since` taken from a clock that runs fast.
    horizon = Math.max(hasDate ? 0 : horizon, floorToMinute((startedAtMs ?? 0) - overlapMs));
  }

  function noteGap(gap: Gap): void {
    const known = gaps.some(({ minute, reason }) => minute === gap.minute && reason === gap.reason);
    if (!known && gaps.length < MAX_GAPS) gaps = [...gaps, gap];
  }

  signal?.throwIfAborted();
  signal?.addEventListener("abort", follow);
  try {
    for (let asking = ask(place); ; ) {
      let page = await asking;
      // An end with nothing in it counts only if a second answer agrees.
      if (isEmptyEnd(page) && (expectsRows || sawResults)) page = await ask(place);
      sawResults ||= page !== undefined && !isEmptyEnd(page);
      if (page) moveHorizon(page);
      const reopened = place.kind === "open" && repeats.knows(place.from);
      const { next, accepted, gap } = advance(place, page);
      const results = page && accepted ? repeats.without(page) : [];
      if (accepted && page?.hasNameless) noteGap({ minute: frontier(place), reason: "row_without_id" });
      if (gap) noteGap(gap);
      if (next === undefined) {
        // With nothing found, staying put costs nothing, and the next scan checks that answer.
        const reached = sawResults || expectsRows ? horizon : Math.min(horizon, frontier(place));
        const position = positionAt(Math.min(reached, ...gaps.map(({ minute }) => minute)));
        return yield { results, others: page?.others ?? 0, position, gaps, horizon };
      }
      // A minute that is emptying, as when the caller edits each row it gets, is progress and no failure.
      const emptying = reopened && results.length * 2 >= MAX_PAGE_SIZE;
      place = emptying && next.kind === "walk" ? { ...next, misses: 0 } : next;
      asking = ask(place);
      const position = {
        place: frontier(place) < horizon ? place : openAt(horizon),
        gaps: gaps.filter(({ minute }) => minute < horizon),
      };
      yield { results, others: page?.others ?? 0, position, horizon };
      signal?.throwIfAborted();
    }
  } finally {
    signal?.removeEventListener("abort", follow);
    stop.abort();
  }
}
