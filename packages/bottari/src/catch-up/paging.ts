/*
 * Decides which page to ask for next, trusting no cursor.
 *
 * A page is a snapshot of one stretch of the sort order. If each page is a query's first, or begins
 * inside the page before it, no row that stood still can lie between them. So a scan opens a new query
 * at the last minute seen whenever that pays. Inside a crowded minute it rereads most of its page to
 * get a cursor a little short of the end, and accepts the next page only if the two overlap.
 *
 * Places are plain JSON, so that a scan can be saved after any request.
 */
import { MAX_PAGE_SIZE, MINUTE_MS, type Page, type Query, type Result } from "./query";

/** About to open a query. `misses` counts the failed tries at its minute. */
interface Opening {
  kind: "open";
  from: number;
  misses: number;
}

/** Following cursors through a crowded minute. */
interface Walking {
  kind: "walk";
  from: number;
  misses: number;
  /** The minutes of the query's first row, and of the last row accepted. */
  firstMinute: number;
  minute: number;
  /** The last page accepted, and the cursor that gave it. */
  keys: string[];
  cursor?: string | undefined;
  /** A cursor into the end of that page, once there is one. */
  bridge?: string | undefined;
  bridgeMisses: number;
  pages: number;
  capped: boolean;
}

/** Taking what the cursors give, in a minute where pages would not overlap. It ends in a gap. */
interface Salvaging {
  kind: "salvage";
  from: number;
  cursor?: string | undefined;
  sawMinute: boolean;
  pages: number;
}

export type Place = Opening | Walking | Salvaging;

/** A minute that may hold rows which were not read. */
export interface Gap {
  minute: number;
  reason: "unsettled" | "result_cap" | "cursor_rejected" | "row_without_id";
}

/** What follows from one answer. With no `next`, the scan has reached the end. */
export interface Move {
  next: Place | undefined;
  /** Whether to hand the page's rows on. */
  accepted: boolean;
  gap?: Gap;
}

const MAX_MISSES_PER_BRIDGE = 4;
const MAX_MISSES_PER_MINUTE = 12;
/** A query this long is reopened at its next new minute, which then has the whole result cap to itself. */
const LONG_QUERY_PAGES = 10;
/** Ends a salvage whose cursors go round in circles. */
const MAX_SALVAGE_PAGES = 1000;
/** One shared row is proof under a stable order. A few guard against a row that moved within its minute. */
const WANTED_SHARED_ROWS = 3;

export function openAt(from: number): Place {
  return { kind: "open", from, misses: 0 };
}

/** Every minute before this one has been read, or is a gap. */
export function frontier(place: Place): number {
  return place.kind === "walk" ? place.minute : place.from;
}

function keyOf({ id, minute }: Result): string {
  return `${minute === undefined ? "" : minute / MINUTE_MS} ${id}`;
}

export function lastMinute(page: Page): number | undefined {
  return page.results.findLast(({ minute }) => minute !== undefined)?.minute;
}

/** A tenth of a page keeps a quiet source cheap; half of one absorbs rows that shift under an offset. */
function overlapOf({ keys, misses, bridgeMisses }: Walking): number {
  return Math.ceil(keys.length / (misses + bridgeMisses > 0 ? 2 : 10));
}

export function queryFor(place: Place): Query {
  const { from } = place;
  if (place.kind === "open") return { from, size: MAX_PAGE_SIZE };
  if (place.kind === "salvage") return { from, cursor: place.cursor, size: MAX_PAGE_SIZE };
  if (place.bridge !== undefined) return { from, cursor: place.bridge, size: MAX_PAGE_SIZE };
  return { from, cursor: place.cursor, size: Math.min(place.keys.length - overlapOf(place), MAX_PAGE_SIZE) };
}

function retry(from: number, misses: number): Place {
  if (misses < MAX_MISSES_PER_MINUTE) return { kind: "open", from, misses };
  return { kind: "salvage", from, sawMinute: false, pages: 0 };
}

/** Whether the page begins inside the last one, keeps its order, and goes past it or ends the query. */
function continues(walk: Walking, page: Page): boolean {
  const indexes = new Map(walk.keys.map((key, index) => [key, index]));
  const found = page.results.map((result) => indexes.get(keyOf(result)));
  const shared = found.filter((index) => index !== undefined);
  return (
    found[0] !== undefined &&
    shared.length >= Math.min(WANTED_SHARED_ROWS, overlapOf(walk)) &&
    shared.every((index, at) => index > (shared[at - 1] ?? -1)) &&
    (found.at(-1) === undefined || page.nextCursor === undefined)
  );
}

/** Goes on from a page that is known to leave nothing out before it. */
function beyond(place: Opening | Walking, page: Page): Move {
  const { from, misses } = place;
  const { results } = page;
  const walk = place.kind === "walk" ? place : undefined;
  const firstMinute = walk?.firstMinute ?? results[0]?.minute ?? from;
  const minute = lastMinute(page) ?? frontier(place);
  const capped = page.capped || walk?.capped === true;
  const pages = (walk?.pages ?? 0) + 1;
  const accept = (next: Place | undefined): Move => ({ next, accepted: true });

  if (page.nextCursor === undefined) {
    if (!capped) return accept(undefined);
    if (minute > firstMinute) return accept(openAt(minute));
    if (results.length === 0) return accept(retry(from, misses + 1));
    return { ...accept(openAt(minute + MINUTE_MS)), gap: { minute, reason: "result_cap" } };
  }
  if (minute > frontier(place) && minute > firstMinute) {
    // A new query repeats this minute's rows but takes one request, where a bridge takes two.
    const finished = results.findIndex((result) => result.minute === minute);
    if (finished * 2 >= results.length || pages > LONG_QUERY_PAGES || capped) return accept(openAt(minute));
  }
  if (results.length < 2) return accept(minute > from ? openAt(minute) : retry(from, misses + 1));
  return accept({
    kind: "walk",
    from,
    misses: minute > firstMinute ? 0 : misses,
    firstMinute,
    minute,
    keys: results.map(keyOf),
    cursor: walk?.bridge,
    bridgeMisses: 0,
    pages,
    capped,
  });
}

function walkOn(walk: Walking, page: Page | undefined): Move {
  const capped = walk.capped || page?.capped === true;
  if (walk.bridge === undefined) {
    if (page?.nextCursor) return { next: { ...walk, capped, bridge: page.nextCursor }, accepted: false };
  } else if (page && continues(walk, page)) {
    return beyond(walk, page);
  }
  const bridgeMisses = walk.bridgeMisses + 1;
  const next =
    bridgeMisses < MAX_MISSES_PER_BRIDGE
      ? { ...walk, capped, bridge: undefined, bridgeMisses }
      : retry(walk.minute, walk.misses + bridgeMisses);
  return { next, accepted: false };
}

function salvageOn(place: Salvaging, page: Page | undefined): Move {
  const { from } = place;
  const nextMinute = openAt(from + MINUTE_MS);
  if (page === undefined) {
    const gap = { minute: from, reason: "cursor_rejected" } as const;
    // With no row in sight there is no minute to step over, and trying each in turn would never end.
    return { next: place.sawMinute ? nextMinute : undefined, accepted: false, gap };
  }
  const sawMinute = place.sawMinute || page.results.some(({ minute }) => minute === from);
  const minute = lastMinute(page) ?? from;
  const pages = place.pages + 1;
  if (minute === from && page.nextCursor !== undefined && pages < MAX_SALVAGE_PAGES) {
    return { next: { ...place, cursor: page.nextCursor, sawMinute, pages }, accepted: true };
  }
  const elsewhere = minute > from ? openAt(minute) : undefined;
  const reason = page.capped && minute === from ? "result_cap" : "unsettled";
  return { next: sawMinute ? nextMinute : elsewhere, accepted: true, gap: { minute: from, reason } };
}

/** Takes the answer to `queryFor(place)`, which is `undefined` if its cursor was rejected. */
export function advance(place: Place, page: Page | undefined): Move {
  if (place.kind === "walk") return walkOn(place, page);
  if (place.kind === "salvage") return salvageOn(place, page);
  return beyond(place, page as Page);
}
