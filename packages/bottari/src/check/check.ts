import type { CheckReport } from "@hooks/core";
import {
  type Api,
  type Checklist,
  createChecklist,
  HooksError,
  isObject,
  nonBlank,
  outcomeOf,
  refuseUnknownOptions,
} from "@hooks/core/provider";
import { floorToMinute } from "../catch-up/query";
import { isKnownCellType, propertySchema } from "../row-schema";
import { FACTS } from "./facts";

/** The options of a Bottari client's `check`. */
export interface BottariCheckOptions {
  /** The data source to read. One with rows of several ages, and one in the trash, settles the most. */
  dataSourceId: string;
  /** Stops the check. Default: none. */
  signal?: AbortSignal;
}

type Json = Record<string, unknown>;

interface List {
  results: Json[];
  nextCursor: string | undefined;
}

type Findings = Checklist<keyof typeof FACTS>;

/** Sends a query. If it gives no list, the fact that it was to test does not hold. */
type Query = (fact: keyof typeof FACTS, body: object) => Promise<List | undefined>;

const timestamp = "last_edited_time";
const sorts = [{ timestamp, direction: "ascending" }];

function since(timeMs: number): object {
  return { filter: { timestamp, last_edited_time: { on_or_after: new Date(timeMs).toISOString() } }, sorts };
}

function minuteOf(row: Json): number {
  return floorToMinute(Date.parse(String(row.last_edited_time)));
}

function minutesOf({ results }: List): number[] {
  return results.map(minuteOf).filter((minute) => !Number.isNaN(minute));
}

function listIn(body: unknown): List | undefined {
  if (!isObject(body) || !Array.isArray(body.results) || typeof body.has_more !== "boolean") return undefined;
  const results = body.results.map((result) => (isObject(result) ? result : {}));
  if (!body.has_more) return { results, nextCursor: undefined };
  return typeof body.next_cursor === "string" ? { results, nextCursor: body.next_cursor } : undefined;
}

function checkRows({ record }: Findings, { results }: List): void {
  // A few partial results, with only `object` and `id`, are expected.
  const whole = results.filter((result) =>
    Object.keys(result).some((key) => key !== "object" && key !== "id"),
  );
  for (const row of whole.length > 0 ? whole : results) {
    record("row_shape", (row.object ?? "page") === "page", "A result is not a page.");
    record("row_shape", typeof row.id === "string", "A result has no `id`.");
    record("row_shape", !Number.isNaN(minuteOf(row)), "A result has no `last_edited_time` in ISO 8601.");
    record("row_shape", isObject(row.properties), "A result has no `properties`.");
    record("row_shape", typeof row.in_trash === "boolean", "A result has no `in_trash`.");
    for (const cell of Object.values(isObject(row.properties) ? row.properties : {})) {
      // A type's name is Bottari's word. A property's name is the workspace's, and stays out.
      const type = isObject(cell) && /^[a-z_]{1,32}$/.test(String(cell.type)) ? String(cell.type) : "?";
      record("cell_types", isKnownCellType(type), `A cell has the type \`${type}\`.`);
      record("cell_types", propertySchema.safeParse(cell).success, `A \`${type}\` cell has another shape.`);
    }
  }
}

async function checkOrder({ record }: Findings, query: Query, first: List): Promise<void> {
  const minutes = minutesOf(first);
  const newest = Math.max(...minutes);
  if (new Set(minutes).size < 2) return;
  const isAscending = minutes.every((minute, index) => minute >= (minutes[index - 1] ?? minute));
  record("sort", isAscending, "A row came after a newer one.");

  const later = await query("time_filter", { ...since(newest), page_size: 100 });
  if (later === undefined) return;
  const found = minutesOf(later);
  const target = first.results.find((row) => minuteOf(row) === newest);
  if (found.some((minute) => minute < newest)) record("time_filter", false, "An older row was listed.");
  if (found.includes(newest)) record("time_filter", true, "");
  // The row may have been edited since, and then it is further on.
  else if (!later.nextCursor && !later.results.some(({ id }) => id === target?.id)) {
    record("time_filter", false, "A row of that very minute was left out.");
  }
}

async function checkPaging({ record }: Findings, query: Query): Promise<void> {
  const one = await query("paging", { ...since(0), page_size: 1 });
  if (one === undefined) return;
  if (one.results.length > 1) return record("paging", false, "A page had more rows than `page_size`.");
  if (!one.nextCursor) return record("paging", false, "A page of one row out of several had no cursor.");
  const two = await query("paging", { ...since(0), page_size: 1, start_cursor: one.nextCursor });
  const [before, after] = [one.results[0], two?.results[0]];
  if (before && after) record("paging", before.id !== after.id, "The cursor gave the same row again.");
}

/** Makes up to six queries, apart from retries. */
export async function check(api: Api, options: BottariCheckOptions): Promise<CheckReport> {
  refuseUnknownOptions("check", options, { dataSourceId: true, signal: true });
  const path = ["data_sources", nonBlank("dataSourceId", options.dataSourceId).trim(), "query"];
  const findings = createChecklist("Bottari", FACTS, api, options.signal);
  const { ask, record } = findings;

  const query: Query = async (fact, body) => {
    const answer = await ask({ path, body });
    if (answer instanceof HooksError) {
      // The id or the token's access is wrong, which says nothing of the facts.
      if (fact === "list_shape" && (answer.status === 403 || answer.status === 404)) throw answer;
      record(fact, false, `The query was answered with ${outcomeOf(answer)}.`);
      return undefined;
    }
    record("date_header", answer.startedAtMs !== undefined, "An answer had none.");
    const list = listIn(answer.body);
    if (list === undefined) record(fact, false, "The answer was not such a list.");
    return list;
  };

  const first = await query("list_shape", { ...since(0), page_size: 100 });
  if (first === undefined) return findings.report();
  record("list_shape", true, "");
  checkRows(findings, first);
  await checkOrder(findings, query, first);
  if (first.results.length > 1) await checkPaging(findings, query);
  if (first.results.length > 0) {
    const answer = await ask({ path, body: { ...since(0), page_size: 1, start_cursor: "not-a-cursor" } });
    const isRejected = answer instanceof HooksError && answer.status === 400;
    record("rejected_cursor", isRejected, `It was answered with ${outcomeOf(answer)}.`);
  }
  const trash = await query("trash", { sorts, in_trash: true, page_size: 100 });
  if (trash?.results.some((row) => row.in_trash === true)) record("trash", true, "");
  return findings.report();
}
