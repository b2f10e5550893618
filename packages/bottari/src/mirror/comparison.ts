import type { SavedValue } from "@hooks/core/provider";
import { frontier } from "../catch-up/paging";
import { LIVE_KEY, RECENT_TRASH_KEY } from "../catch-up/read";
import { type Position, positionAt } from "../catch-up/scan";
import type { Run, RunStep, Steps } from "./run";
import { comparisonTask } from "./tasks";

/** How far a comparison has got. It scans all live rows, then sweeps the copy for those that it did not see. */
interface Progress {
  startedAt: number;
  mark: number;
  round: number;
  /** Where the scan goes on, until it has ended. */
  position?: Position | undefined;
  /** No write that the scan may have missed has a time before this. */
  horizon: number;
  sweptTo: string;
  /** The sweep has found rows that this scan is the first to miss. */
  hasDoubts: boolean;
  requests: number;
  spentMs: number;
}

export const COMPARING_KEY = ["comparing"];
/** A scan that cannot get past a gap starts over this often, so that the rows before the gap are compared too. */
const START_OVER_AFTER_MS = 86_400_000;

/** However many events ask for it, long work fills about a tenth of the time at most. */
export function restAfter(spentMs: number): number {
  return 10 * Math.max(0, spentMs - 1000);
}

/** Asks for a comparison that begins after now, since one that is under way may have passed the row in question. */
export function wantComparison(run: Run, ...others: SavedValue[]): RunStep {
  const afterMs = Math.max(0, (run.notes.compareNotBefore ?? 0) - run.context.now());
  const task = run.comparedAt === undefined ? comparisonTask("load") : comparisonTask("event", afterMs);
  return { ...run.noting({ comparisonWanted: true }, ...others), tasks: [task] };
}

async function* scanAll(run: Run, progress: Progress, from: Position): Steps {
  const { now } = run.context;
  let hasPosition = run.live !== undefined;
  let askedAt = now();
  for await (const answer of run.reading.scan({ of: "live", from, expectsRows: true })) {
    const { position, gaps, horizon } = answer;
    progress.position = gaps?.length === 0 ? undefined : position;
    progress.horizon = horizon;
    progress.spentMs += now() - askedAt;
    askedAt = now();
    if (progress.round === 1) progress.requests++;
    const startsOver = gaps?.length && now() - progress.startedAt >= START_OVER_AFTER_MS;
    const save: SavedValue[] = [[COMPARING_KEY, startsOver ? null : progress]];
    // From here on, edits behind a first load are read by time.
    if (!hasPosition && progress.round === 1) save.push([LIVE_KEY, positionAt(horizon)]);
    hasPosition = true;
    yield await run.stepFor(answer, ...save);
  }
  run.reading.throwForGaps();
}

/** Deletes the rows that an earlier scan missed too, and notes those that this one is the first to miss. */
async function* sweep(run: Run, progress: Progress): Steps {
  const { dataSourceId } = run.reader;
  const { mark } = progress;
  for await (const { rows, next } of run.context.copy.unseen([], mark, progress.sweptTo)) {
    const doubted = rows.filter(({ missedBefore }) => !missedBefore).map(({ row }) => row);
    progress.hasDoubts ||= doubted.length > 0;
    progress.sweptTo = next;
    yield {
      changes: rows
        .filter(({ missedBefore }) => missedBefore)
        .map(({ row: [id = ""] }) => ({ type: "delete", dataSourceId, id, reason: "missing" })),
      missed: { mark, rows: doubted },
      save: [[COMPARING_KEY, progress]],
    };
  }
}

/** Loads or compares every row, going on with the comparison that is under way if there is one. */
export async function* compare(run: Run): Steps {
  const { state, copy, now } = run.context;
  const newRound = { horizon: 0, sweptTo: "", hasDoubts: false, position: positionAt(0) };
  const saved = await state.get<Progress>(COMPARING_KEY);
  if (!saved && !run.notes.comparisonWanted && !run.isComparisonDue) return;
  const progress = saved ?? {
    ...newRound,
    startedAt: now(),
    mark: copy.newMark(),
    round: 1,
    requests: 0,
    spentMs: 0,
  };
  if (!saved) yield run.noting({ comparisonWanted: false }, [COMPARING_KEY, progress]);

  for (;;) {
    if (progress.position) yield* scanAll(run, progress, progress.position);
    yield* sweep(run, progress);
    // Rows that only the second scan missed went after the first began, so they wait for the next comparison.
    if (!progress.hasDoubts || progress.round === 2) break;
    Object.assign(progress, newRound, { mark: copy.newMark(), round: 2 });
    yield { changes: [], save: [[COMPARING_KEY, progress]] };
  }

  // It has covered all that reads by time had left, a minute that they could not finish included.
  const { startedAt, horizon, requests, spentMs } = progress;
  const keys = [LIVE_KEY, RECENT_TRASH_KEY];
  const positions = await state.getMany<Position>(keys);
  const moved = keys.filter((_, index) => frontier((positions[index] ?? positionAt(0)).place) < horizon);
  const { editsAt = startedAt, removalsAt = startedAt, comparisonWanted } = run.notes;
  const again = comparisonWanted || progress.hasDoubts;
  const step = run.noting(
    {
      comparedAt: startedAt,
      editsAt: Math.max(editsAt, startedAt),
      ...(run.trustsComparison(startedAt) && { removalsAt: Math.max(removalsAt, startedAt) }),
      liveRequests: requests,
      comparisonWanted: again,
      compareNotBefore: now() + restAfter(spentMs),
    },
    [COMPARING_KEY, null],
    ...moved.map((key): SavedValue => [key, positionAt(horizon)]),
  );
  yield { ...step, tasks: again ? [comparisonTask("event", restAfter(spentMs))] : [] };
}
