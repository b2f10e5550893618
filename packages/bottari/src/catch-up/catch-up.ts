import type { CatchUp, PositionOptions } from "@hooks/core";
import { assertOption, createCatchUp } from "@hooks/core/provider";
import type { BottariRow } from "../rows";
import { floorToMinute } from "./query";
import { LIVE_KEY, RECENT_TRASH_KEY, type Reader, Reading } from "./read";
import { type Position, positionAt } from "./scan";

/** A row was created, edited or restored. */
export interface BottariUpsert {
  /** Tells the two kinds of change apart. */
  type: "upsert";
  /** The data source, as you named it. */
  dataSourceId: string;
  /** The row's id. */
  id: string;
  /** The row as it is now. */
  row: BottariRow;
}

/** A row is in the trash or, for a mirror, has left the data source. */
export interface BottariDelete {
  /** Tells the two kinds of change apart. */
  type: "delete";
  /** The data source, as you named it. The row may have moved to another. */
  dataSourceId: string;
  /** The row's id. From `catchUp`, you may never have held it. */
  id: string;
  /** The trashed row. A purged or moved one has none. */
  row?: BottariRow;
}

/** One change to a data source. It may come more than once, so apply it idempotently. */
export type BottariChange = BottariUpsert | BottariDelete;

/** How far a run has come. The counts are totals for the run. */
export interface BottariProgress {
  /** Changes handed over. */
  rows: number;
  /** Requests sent, retries included. */
  requests: number;
  /** Time spent waiting on Bottari's rate limit. */
  rateLimitWaitMs: number;
  /** Results that had an id but no readable content. They exist, and give no change. */
  partialRows: number;
  /** The ids of those since the last report. */
  partialIds: string[];
  /** The minutes that could not be read for certain. The next run returns to the first. */
  unfinishedMinutes: Date[];
  /** `true` in the last report of a run that left nothing unfinished. */
  complete: boolean;
}

/** What `catchUp` and `source` both take. */
export interface BottariReadOptions {
  /** The data source to read. */
  dataSourceId: string;
  /**
   * Which trashed rows to read. `"all"` is right even if trashing leaves a row's time
   * alone. `"recent"` reads those with a time since the last run, and `"none"` never asks for the trash.
   * Default: `"all"`.
   */
  trash?: "all" | "recent" | "none";
  /** How late a write may show in queries. Each run goes back this far. Default and minimum: one minute. */
  overlapMs?: number;
  /** Called after each answer has been dealt with. */
  onProgress?: (progress: BottariProgress) => unknown;
}

/** Where a catch-up starts, and what stops it. */
export interface BottariCatchUpOptions extends BottariReadOptions {
  /** Applies until there is a saved position. A string is ISO 8601 with its zone. Default: every row. */
  since?: Date | string;
  /** Stops the run, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

function sinceMs(since: Date | string): number {
  // Any other text would be read in this machine's time zone, or guessed at.
  const isoWithZone = /^\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[+-]\d\d(:?\d\d)?))?$/i;
  const text = typeof since === "string" ? since.trim() : "";
  const time = isoWithZone.test(text) ? Date.parse(text) : (since as Date | null)?.getTime?.();
  assertOption(
    time !== undefined && time < Date.UTC(10_000, 0),
    "`since` must be a valid Date, or ISO 8601 text with a time zone, such as 2026-01-15T00:00:00Z.",
  );
  return time;
}

export function catchUp(
  reader: Reader,
  options: BottariCatchUpOptions & PositionOptions,
): CatchUp<BottariChange> {
  const { since = new Date(0) } = options;
  const first = positionAt(Math.max(0, floorToMinute(sinceMs(since) - reader.overlapMs)));
  const { identity, trash } = reader;
  return createCatchUp<BottariChange>(
    {
      identity,
      async *read(_task, { state, signal }) {
        const reading = new Reading(reader, { signal });
        const live = (await state.get<Position>(LIVE_KEY)) ?? first;
        for await (const { changes, position } of reading.scan({
          of: "live",
          from: live,
          isLast: trash === "none",
        })) {
          yield { changes, save: [[LIVE_KEY, position]] };
        }
        if (trash === "recent") {
          const from = (await state.get<Position>(RECENT_TRASH_KEY)) ?? first;
          for await (const { changes, position } of reading.scan({ of: "trash", from })) {
            yield { changes, save: [[RECENT_TRASH_KEY, position]] };
          }
        } else if (trash === "all") {
          // Never resumed: a row can be trashed behind a scan, and a run that ends normally must have seen it.
          for await (const { changes } of reading.scan({ of: "trash", from: positionAt(0) }))
            yield { changes };
        }
        reading.throwForGaps(state.durable);
      },
    },
    options,
  );
}
