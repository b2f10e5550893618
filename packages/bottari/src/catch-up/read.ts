import type { HooksErrorCode } from "@hooks/core";
import {
  type Api,
  HooksError,
  type Identity,
  type Meter,
  type PageSize,
  type ReadContext,
} from "@hooks/core/provider";
import type { BottariChange, BottariReadOptions } from "./catch-up";
import { frontier, type Gap } from "./paging";
import { MINUTE_MS } from "./query";
import { type Position, type ScanStep, scan } from "./scan";

/** One data source, with its options checked. */
export interface Reader {
  api: Api;
  now: () => number;
  pageSize: PageSize;
  identity: Identity;
  dataSourceId: string;
  overlapMs: number;
  trash: NonNullable<BottariReadOptions["trash"]>;
  onProgress: BottariReadOptions["onProgress"];
}

/** One scan. */
export interface Pass {
  of: "live" | "trash";
  from: Position;
  /** Nothing follows it in this reading. */
  isLast?: boolean;
  expectsRows?: boolean;
}

/** One answer, as changes. */
export interface Answer extends Omit<ScanStep, "results" | "others"> {
  changes: BottariChange[];
  /** The rows that exist and could not be read. */
  partialIds: string[];
  /** None of its rows is from before this minute. */
  from: number;
}

/** Where reads by time go on from. */
export const LIVE_KEY = ["live"];
export const RECENT_TRASH_KEY = ["recent-trash"];

const GAP_ERRORS: Record<Gap["reason"], { code: HooksErrorCode; cause: string; fix: string }> = {
  result_cap: {
    code: "result_cap_exceeded",
    cause: "more rows share that minute than one query may return",
    fix: "Edit some of them, so that they move to other minutes.",
  },
  cursor_rejected: {
    code: "cursor_rejected",
    cause: "that minute has more than a page of rows, and Bottari kept rejecting its own cursors",
    fix: "Run again later.",
  },
  row_without_id: {
    code: "api_unreadable",
    cause: "a result at or soon after that minute has no `id`",
    fix: "Check `baseUrl` and any proxy.",
  },
  unsettled: {
    code: "scan_unsettled",
    cause: "its pages kept shifting as they were read",
    fix: "Run again when the data source is quieter.",
  },
};

function gapError({ minute, reason }: Gap, inTrash: boolean): HooksError {
  const { code, cause, fix } = GAP_ERRORS[reason];
  const [from, to] = [minute, minute + MINUTE_MS].map((time) => new Date(time).toISOString());
  return new HooksError(
    code,
    `Some ${inTrash ? "trashed " : ""}rows last edited in the minute from ${from} may be missing: ${cause}. ` +
      `The scan went on, and the next one returns to that minute. ${fix}`,
    { details: { from, to, inTrash } },
  );
}

function noRows(): HooksError {
  return new HooksError(
    "api_unreadable",
    'Bottari sent results, and none is a row as this package assumes it: `object: "page"`, `last_edited_time` and `properties`. ' +
      "Check that the integration may read content, and run the client's `check()`. If rows have another shape, convert them in the client's `fetch` option.",
  );
}

/** The scans of one run or one task, with their totals. */
export class Reading {
  readonly meter: Meter = { requests: 0, rateLimitWaitMs: 0 };
  readonly #reader: Reader;
  readonly #context: Omit<ReadContext, "state">;
  readonly #gaps: { gap: Gap; inTrash: boolean }[] = [];
  #rows = 0;
  #partialRows = 0;

  constructor(reader: Reader, context: Omit<ReadContext, "state">) {
    this.#reader = reader;
    this.#context = context;
  }

  async *scan({ of, from, isLast = true, expectsRows }: Pass): AsyncGenerator<Answer> {
    const { api, pageSize, dataSourceId, overlapMs, now, onProgress } = this.#reader;
    const { signal, gate } = this.#context;
    const inTrash = of === "trash";
    const listing = { api, pageSize, dataSourceId, inTrash, meter: this.meter, gate };
    const isWhole = from.place.kind === "open" && frontier(from.place) === 0;
    let reached = frontier(from.place);
    let hasRows = false;
    let hasMisfits = false;
    for await (const { results, others, ...step } of scan(listing, from, {
      overlapMs,
      now,
      signal,
      expectsRows,
    })) {
      const changes: BottariChange[] = [];
      const partialIds: string[] = [];
      for (const { id, row, trashed } of results) {
        if (trashed) changes.push({ type: "delete", dataSourceId, id, ...(row && { row }) });
        else if (inTrash) continue;
        else if (row) changes.push({ type: "upsert", dataSourceId, id, row });
        else partialIds.push(id);
      }
      // A lone partial result is ordinary. A source of nothing else, or whole pages with no cells, is not.
      hasRows ||= changes.length > 0;
      hasMisfits ||= isWhole
        ? results.length + others > 0
        : results.some(({ minute }) => minute !== undefined);
      const isMisread = !inTrash && hasMisfits && !hasRows;
      if (isMisread && (step.gaps || results.length + others > 1)) throw noRows();
      yield { ...step, changes, partialIds, from: reached };
      reached = frontier(step.position.place);

      this.#rows += changes.length;
      this.#partialRows += partialIds.length;
      for (const gap of step.gaps ?? []) this.#gaps.push({ gap, inTrash });
      await onProgress?.({
        ...this.meter,
        rows: this.#rows,
        partialRows: this.#partialRows,
        partialIds,
        unfinishedMinutes: this.#gaps.map(({ gap }) => new Date(gap.minute)),
        complete: isLast && step.gaps !== undefined && this.#gaps.length === 0,
      });
    }
  }

  /** Throws for the worst gap so far. With `mayDefer`, a minute that only would not settle is left to the next run. */
  throwForGaps(mayDefer = false): void {
    const gaps = this.#gaps;
    const worst = gaps.find(({ gap }) => gap.reason !== "unsettled") ?? (mayDefer ? undefined : gaps[0]);
    if (worst) throw gapError(worst.gap, worst.inTrash);
  }
}
