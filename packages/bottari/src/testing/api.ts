import { assertOption, isObject, wholeNumber } from "@hooks/core/provider";
import { seededRandom } from "@hooks/core/testing";
import * as z from "zod";
import { API_VERSION, MAX_PAGE_SIZE } from "../catch-up/query";
import type { BottariSendCheck } from "../retry-policy";
import type { DataSources } from "./data-sources";
import { indexOf, type SortKey, type Table, type Version } from "./table";

/** How the simulator answers queries. Bottari documents none of this. */
export interface BottariApiSwitches {
  /**
   * What a cursor is: a count of rows, the next row's id looked up in the current order, that row's
   * time and id, or one that is rejected after any write. Default: `"row_id"`.
   */
  cursor?: "offset" | "row_id" | "position" | "rejected";
  /** The most rows that one query returns over all its pages. Default: 10,000. */
  resultCap?: number;
  /** Which pages of a capped query say so. Default: `"last_page"`. */
  capNotice?: "first_page" | "last_page";
  /** The chance, from 0 to 1, that a page is cut short, even to nothing. Default: 0. */
  shortPageRate?: number;
  /** Answers 429 with `Retry-After` past this many requests in a second of the clock. Default: no limit. */
  requestsPerSecond?: number;
  /** Whether answers have a `Date` header. Default: `true`. */
  dateHeader?: boolean;
}

interface ApiContext {
  table: Table;
  now: () => number;
  token: string;
  dataSources: DataSources;
  seed: number;
  failedChecks: ReadonlySet<BottariSendCheck>;
}

interface Cursor extends SortKey {
  query: string;
  id: string;
  offset: number;
  revision: number;
}

const byTime = z.literal("last_edited_time");
const allowedQuery = z.strictObject({
  filter: z
    .strictObject({
      timestamp: byTime,
      last_edited_time: z.strictObject({ on_or_after: z.iso.datetime({ offset: true }) }),
    })
    .optional(),
  sorts: z.tuple([z.strictObject({ timestamp: byTime, direction: z.literal("ascending") })]).optional(),
  in_trash: z.literal(true).optional(),
  start_cursor: z.string().optional(),
  page_size: z.int().min(1).max(MAX_PAGE_SIZE).optional(),
});

/** Builds the handler of the query endpoint. */
export function queryHandler(
  switches: BottariApiSwitches,
  { table, now, token, dataSources, seed, failedChecks }: ApiContext,
): (request: Request) => Promise<Response> {
  const { cursor: cursorKind = "row_id", capNotice, shortPageRate = 0, dateHeader = true } = switches;
  const limitOf = (name: string, value: number): number =>
    value === Infinity ? value : wholeNumber(name, value);
  const resultCap = limitOf("resultCap", switches.resultCap ?? 10_000);
  const requestsPerSecond = limitOf("requestsPerSecond", switches.requestsPerSecond ?? Infinity);
  assertOption(shortPageRate >= 0 && shortPageRate <= 1, "`shortPageRate` must be from 0 to 1.");
  const random = seededRandom(seed);
  let budget = { second: 0, used: 0 };
  let fileReads = 0;

  function answer(status: number, body: string, headers?: Record<string, string>): Response {
    const date = dateHeader ? { date: new Date(now()).toUTCString() } : undefined;
    return new Response(body, {
      status,
      headers: { "content-type": "application/json", ...date, ...headers },
    });
  }

  function refuse(status: number, code: string, message: string, headers?: Record<string, string>): Response {
    return answer(status, JSON.stringify({ object: "error", status, code, message }), headers);
  }

  function render({ id, partial, json }: Version): string {
    if (partial) return JSON.stringify({ object: "page", id });
    if (!json.includes('"expiry_time"')) return json;
    const expiry_time = new Date(now() + 3_600_000).toISOString();
    return JSON.stringify(JSON.parse(json), (key, value: unknown) =>
      key === "file" && isObject(value) && typeof value.url === "string"
        ? { url: `${value.url}${value.url.includes("?") ? "&" : "?"}signature=${++fileReads}`, expiry_time }
        : value,
    );
  }

  /** Where a cursor points now, or `undefined` to reject it. */
  function resolve(
    text: string,
    query: string,
    listing: readonly Version[],
    first: number,
  ): number | undefined {
    let cursor: Cursor;
    try {
      cursor = JSON.parse(decodeURIComponent(text));
    } catch {
      return undefined;
    }
    if (cursor?.query !== query) return undefined;
    if (cursorKind === "offset") return first + cursor.offset;
    if (cursorKind === "rejected" && cursor.revision !== table.revision) return undefined;
    if (cursorKind !== "row_id") return indexOf(listing, cursor);
    const version = table.visible.get(cursor.id) as Version;
    const index = indexOf(listing, version);
    return listing[index] === version ? index : undefined;
  }

  function list(dataSourceId: string, body: z.infer<typeof allowedQuery>): Response {
    const listing = table.listing(dataSourceId, body.in_trash === true);
    const from = body.filter ? Date.parse(body.filter.last_edited_time.on_or_after) : -Infinity;
    const query = `${dataSourceId} ${from} ${body.in_trash}`;
    const first = indexOf(listing, { minute: from, rank: -Infinity });
    const start = body.start_cursor === undefined ? first : resolve(body.start_cursor, query, listing, first);
    if (start === undefined) return refuse(400, "validation_error", "The start_cursor is not valid.");

    const last = Math.min(listing.length, first + resultCap);
    const size = body.page_size ?? MAX_PAGE_SIZE;
    const end = Math.min(last, start + (random() < shortPageRate ? Math.floor(random() * size) : size));
    const next = end < last ? listing[end] : undefined;
    const cursor: Cursor | undefined = next && {
      query,
      id: next.id,
      minute: next.minute,
      rank: next.rank,
      offset: end - first,
      revision: table.revision,
    };
    // A query that grew past its cap after the first page must still say so.
    const capped = last < listing.length && (!next || (capNotice === "first_page" && start === first));
    const rest = JSON.stringify({
      has_more: next !== undefined,
      next_cursor: cursor ? encodeURIComponent(JSON.stringify(cursor)) : null,
      request_status: capped ? { type: "incomplete" } : undefined,
    });
    const results = listing.slice(start, end).map(render).join(",");
    return answer(200, `{"object":"list","results":[${results}],${rest.slice(1)}`);
  }

  return async (request) => {
    if (
      request.headers.get("authorization") !== `Bearer ${token}` ||
      failedChecks.has("integration_exists")
    ) {
      return refuse(401, "unauthorized", "The token is not valid.");
    }
    const second = Math.floor(now() / 1000);
    budget = { second, used: second === budget.second ? budget.used + 1 : 1 };
    if (budget.used > requestsPerSecond) {
      return refuse(429, "rate_limited", "Too many requests.", { "retry-after": "1" });
    }
    if (request.headers.get("bottari-version") !== API_VERSION) {
      return refuse(400, "missing_version", `Send Bottari-Version: ${API_VERSION}.`);
    }
    const id = /^\/v1\/data_sources\/([^/]+)\/query$/.exec(new URL(request.url).pathname)?.[1];
    if (id === undefined || request.method !== "POST") {
      return refuse(400, "invalid_request_url", "Only POST /v1/data_sources/{id}/query is simulated.");
    }
    const dataSourceId = dataSources.find(decodeURIComponent(id));
    if (dataSourceId === undefined || failedChecks.has("database_connected")) {
      return refuse(404, "object_not_found", "There is no such data source.");
    }
    const parsed = allowedQuery.safeParse(await request.json().catch(() => undefined));
    return parsed.success
      ? list(dataSourceId, parsed.data)
      : refuse(400, "validation_error", z.prettifyError(parsed.error));
  };
}
