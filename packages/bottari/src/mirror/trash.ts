import { frontier } from "../catch-up/paging";
import { RECENT_TRASH_KEY } from "../catch-up/read";
import { type Position, positionAt } from "../catch-up/scan";
import { COMPARING_KEY } from "./comparison";
import type { Notes, Run, Steps } from "./run";
import { comparisonTask } from "./tasks";

/** A scan of the whole trash that is under way. */
interface Progress {
  /** The `editsAt` of when it began. */
  editsAt: number | undefined;
  position: Position;
  requests: number;
}

const WHOLE_TRASH_KEY = ["trash-scan"];
const ALWAYS_AFFORDABLE_REQUESTS = 10;

/** A comparison finds the same rows in two scans of the live ones, so the trash is worth no more than that. */
function affordableRequests({ notes }: Run): number {
  return Math.max(ALWAYS_AFFORDABLE_REQUESTS, 2 * (notes.liveRequests ?? Infinity));
}

/**
 * A row that is trashed before its last edit is read hides that edit. So a read of the trash vouches only as far
 * as the reads of edits that ended before it began.
 */
function vouchingFor({ notes }: Run, editsAt: number | undefined): Notes {
  return editsAt === undefined ? {} : { removalsAt: Math.max(editsAt, notes.removalsAt ?? 0) };
}

/** Reads the trash by time. Returns whether it got to the end. */
export async function* readRecentTrash(run: Run, live: Position): Steps<boolean> {
  const from = (await run.context.state.get<Position>(RECENT_TRASH_KEY)) ?? positionAt(frontier(live.place));
  let requests = 0;
  for await (const answer of run.reading.scan({ of: "trash", from })) {
    yield await run.stepFor(answer, [RECENT_TRASH_KEY, answer.position]);
    if (answer.gaps ? answer.gaps.length > 0 : ++requests > affordableRequests(run)) return false;
  }
  return true;
}

/** Reads the whole trash, unless it is too large. Returns whether it got to the end. */
export async function* readWholeTrash(run: Run): Steps<boolean> {
  const { state, now, compareIntervalMs } = run.context;
  if (now() - (run.notes.trashTooLargeAt ?? -Infinity) < compareIntervalMs) return false;
  const progress = (await state.get<Progress>(WHOLE_TRASH_KEY)) ?? {
    editsAt: run.notes.editsAt,
    position: positionAt(0),
    requests: 0,
  };
  for await (const answer of run.reading.scan({ of: "trash", from: progress.position })) {
    const { gaps, position } = answer;
    const isTooLarge = gaps ? gaps.length > 0 : ++progress.requests > affordableRequests(run);
    if (!gaps && !isTooLarge) {
      yield await run.stepFor(answer, [WHOLE_TRASH_KEY, { ...progress, position }]);
      continue;
    }
    const step = await run.stepFor(answer, [WHOLE_TRASH_KEY, null]);
    const notes = isTooLarge ? { trashTooLargeAt: now() } : vouchingFor(run, progress.editsAt);
    yield { ...run.noting(notes, ...(step.save ?? [])), changes: step.changes };
    if (isTooLarge) return false;
  }
  return true;
}

/** The timed look for trashed rows. Where the trash will not do, a comparison takes its place. */
export async function* checkTrash(run: Run): Steps {
  const { state } = run.context;
  if (run.live === undefined) return;
  if (run.reader.trash === "all") {
    if (yield* readWholeTrash(run)) return;
  } else if (yield* readRecentTrash(run, run.live)) {
    return yield run.noting(vouchingFor(run, run.notes.editsAt));
  }
  if (await state.get(COMPARING_KEY)) return;
  yield { ...run.noting({ comparisonWanted: true }), tasks: [comparisonTask("check")] };
}
