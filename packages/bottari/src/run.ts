import type { HooksErrorCode } from "@hooks/core";
import type { Api, FeedState, Meter, MirrorStep, SavedValue } from "@hooks/core/provider";
import { HooksError } from "@hooks/core/provider";
import type { BottariChange, BottariProgress, BottariReadOptions } from "./catch-up";
import type { Gap } from "./paging";
import { MINUTE_MS } from "./query";
import { type Position, type ScanStep, scan } from "./scan";

/** One data source, with its options checked. */
export interface Reader {
  api: Api;
  now: () => number;
  identity: readonly string[];
  dataSourceId: string;
  overlapMs: number;
  trash: NonNullable<BottariReadOptions["trash"]>;
  onProgress: BottariReadOptions["onProgress"];
}

/** One scan of a run: what it lists, where it starts, and what each of its steps saves. */
export interface Leg {
  inTrash: boolean;
  start: Position;
  save(step: ScanStep): SavedValue[];
}

export const LIVE_KEY = ["live"];
export const RECENT_TRASH_KEY = ["recent-trash"];

/** A scan that goes on from the position under `key`, and keeps it up to date. */
export async function savedLeg(state: FeedState, key: string[], fallback: Position): Promise<Leg> {
  return {
    inTrash: key !== LIVE_KEY,
    start: (await state.get<Position>(key)) ?? fallback,
    save: ({ position }) => [[key, position]],
  };
}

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

/**
 * Runs the scans in turn as changes, and ends with an error for a gap. With `mayDefer`, a minute that
 * only would not settle is left to the next run instead.
 */
export async function* run(
  reader: Reader,
  legs: readonly Leg[],
  { signal, mayDefer }: { signal: AbortSignal | undefined; mayDefer: boolean },
): AsyncGenerator<MirrorStep<BottariChange>> {
  const { api, dataSourceId, overlapMs, now, onProgress } = reader;
  const meter: Meter = { requests: 0, rateLimitWaitMs: 0 };
  const gaps: { gap: Gap; inTrash: boolean }[] = [];
  let rows = 0;
  let partialRows = 0;

  for (const leg of legs) {
    const { inTrash } = leg;
    for await (const step of scan({ api, dataSourceId, inTrash, meter }, leg.start, {
      overlapMs,
      now,
      signal,
    })) {
      const changes: BottariChange[] = [];
      const partialIds: string[] = [];
      for (const { id, row, trashed } of step.results) {
        if (trashed) changes.push(row ? { type: "delete", id, row } : { type: "delete", id });
        else if (inTrash) continue;
        else if (row) changes.push({ type: "upsert", id, row });
        else partialIds.push(id);
      }
      yield { changes, present: partialIds.map((id) => [id]), save: leg.save(step) };

      rows += changes.length;
      partialRows += partialIds.length;
      for (const gap of step.gaps ?? []) gaps.push({ gap, inTrash });
      if (onProgress === undefined) continue;
      const progress: BottariProgress = {
        ...meter,
        rows,
        partialRows,
        partialIds,
        unfinishedMinutes: gaps.map(({ gap }) => new Date(gap.minute)),
        complete: leg === legs.at(-1) && step.gaps !== undefined && gaps.length === 0,
      };
      await onProgress(progress);
    }
  }

  const worst = gaps.find(({ gap }) => gap.reason !== "unsettled") ?? (mayDefer ? undefined : gaps[0]);
  if (worst) throw gapError(worst.gap, worst.inTrash);
}
