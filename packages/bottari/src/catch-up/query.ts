import {
  type Api,
  HooksError,
  isObject,
  type Meter,
  type PageSize,
  type RequestGate,
} from "@hooks/core/provider";
import { bottariRetryPolicy } from "../retry-policy";
import type { BottariRow } from "../rows";

export const API_VERSION = "2026-03-11";
export const MAX_PAGE_SIZE = 100;
export const MINUTE_MS = bottariRetryPolicy.catchUp.timePrecisionMs;

export function floorToMinute(timeMs: number): number {
  return Math.floor(timeMs / MINUTE_MS) * MINUTE_MS;
}

/** Asks for one page of the rows edited at or after the minute `from`, oldest first. */
export interface Query {
  from: number;
  cursor?: string | undefined;
  size: number;
}

/** One result. A partial one has no `row`, and as a rule no `minute`. */
export interface Result {
  id: string;
  minute: number | undefined;
  row: BottariRow | undefined;
  trashed: boolean;
}

export interface Page {
  results: Result[];
  /** Absent on a query's last page. */
  nextCursor: string | undefined;
  /** The query will stop at the result cap, or just has. */
  capped: boolean;
  /** A result had no id, so nobody can say which row it was. */
  hasNameless: boolean;
  /** The results that are not rows. */
  others: number;
  startedAtMs: number | undefined;
}

/** Which rows to read, and how to reach them. */
export interface Listing {
  api: Api;
  dataSourceId: string;
  inTrash: boolean;
  meter: Meter;
  pageSize: PageSize;
  gate: RequestGate | undefined;
}

function unreadable(problem: string): HooksError {
  return new HooksError(
    "api_unreadable",
    `Bottari's answer to a query ${problem}, so reading on could skip rows. Check \`baseUrl\` and any proxy.`,
  );
}

function hasId(item: unknown): item is Record<string, unknown> & { id: string } {
  return isObject(item) && typeof item.id === "string" && item.id !== "";
}

/** A data source can hold other things beside its rows, such as further data sources. */
function isPage({ object }: Record<string, unknown>): boolean {
  return typeof object !== "string" || object === "page";
}

function trashRefused({ status, details }: HooksError): HooksError {
  return new HooksError(
    "api_error",
    "Bottari answered 400 to a query with `in_trash: true`, which its documentation gives as the way to list trashed rows. " +
      'Set `trash: "none"`; a mirror then finds trashed rows by comparing.',
    { status, details },
  );
}

function readResults(items: readonly unknown[], from: number): Result[] {
  const results: Result[] = [];
  let newest = from;
  for (const item of items) {
    if (!hasId(item) || !isPage(item)) continue;
    const time = item.last_edited_time;
    const minute =
      typeof time === "string" && time[10] === "T" ? floorToMinute(Date.parse(time)) : Number.NaN;
    if (minute < newest) throw unreadable("does not follow its time filter or its sort");
    const timed = !Number.isNaN(minute);
    if (timed) newest = minute;
    results.push({
      id: item.id,
      minute: timed ? minute : undefined,
      row:
        typeof time === "string" && isObject(item.properties) ? (item as unknown as BottariRow) : undefined,
      // `archived` is its name in earlier versions of Notion's API.
      trashed: (item.in_trash ?? item.archived) === true,
    });
  }
  return results;
}

/** Sends one query, with only the features that Bottari documents. Gives `undefined` if its cursor is rejected. */
export async function queryPage(
  { api, dataSourceId, inTrash, meter, pageSize, gate }: Listing,
  { from, cursor, size }: Query,
  signal: AbortSignal,
): Promise<Page | undefined> {
  const timestamp = "last_edited_time";
  const body = {
    filter:
      inTrash && from === 0
        ? undefined
        : { timestamp, last_edited_time: { on_or_after: new Date(from).toISOString() } },
    sorts: [{ timestamp, direction: "ascending" }],
    in_trash: inTrash || undefined,
    start_cursor: cursor,
  };
  const path = ["data_sources", dataSourceId, "query"];
  const answer = await pageSize
    .ask((largest) =>
      api.request({ path, body: { ...body, page_size: Math.min(size, largest) }, signal, meter, gate }),
    )
    .catch((error: unknown) => {
      if (!(error instanceof HooksError) || error.status !== 400) throw error;
      if (cursor !== undefined) return undefined;
      throw inTrash ? trashRefused(error) : error;
    });
  if (answer === undefined) return undefined;

  const list = answer.body;
  if (!isObject(list) || !Array.isArray(list.results) || typeof list.has_more !== "boolean") {
    throw unreadable("is not a list with `results` and `has_more`");
  }
  const nextCursor = list.has_more && typeof list.next_cursor === "string" ? list.next_cursor : undefined;
  if (list.has_more && !nextCursor) throw unreadable("has more rows but no `next_cursor`");
  const results = readResults(list.results, from);
  return {
    results,
    nextCursor,
    capped: isObject(list.request_status) && list.request_status.type === "incomplete",
    hasNameless: !list.results.every(hasId),
    others: list.results.filter(hasId).length - results.length,
    startedAtMs: answer.startedAtMs,
  };
}
