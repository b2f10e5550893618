import { HooksError, type SavedValue } from "@hooks/core/provider";
import { frontier } from "../catch-up/paging";
import { type Position, positionAt } from "../catch-up/scan";
import { wantComparison } from "./comparison";
import { sightingKey } from "./partial-rows";
import type { Run, Steps } from "./run";

const NAMED_ROWS = 10;

function stillPartial(ids: string[]): HooksError {
  const named = ids.slice(0, NAMED_ROWS);
  return new HooksError(
    "listing_incomplete",
    `Bottari has again sent ${ids.length} of its rows without their content, such as ${JSON.stringify(named)}. ` +
      "The copy may lack them or their edits, and they will be read again. Check that the integration may read them.",
    { details: { ids: named } },
  );
}

/** Scans on until it has seen each row again, and skips the minutes that hold none of them. */
async function* seek(run: Run, round: number, start: Position): Steps {
  const rows = (await run.partialRows.list()).filter((row) => row.round < round);
  const sought = new Map(rows.map(({ id, from }) => [id, from]));
  const nextMinute = (): number => sought.values().next().value ?? Infinity;
  for (let position = start; sought.size > 0; ) {
    if (nextMinute() > frontier(position.place))
      position = { ...positionAt(nextMinute()), gaps: position.gaps };
    const openedAt = frontier(position.place);
    for await (const answer of run.reading.scan({ of: "live", from: position, expectsRows: true })) {
      for (const id of [...answer.changes.map(({ id }) => id), ...answer.partialIds]) sought.delete(id);
      position = answer.position;
      yield await run.stepFor(answer, run.partialRows.saving({ round, position }));
      if (answer.gaps) sought.clear();
      else if (nextMinute() > Math.max(openedAt, frontier(position.place))) break;
    }
  }
  run.reading.throwForGaps();
}

/** Reads the rows again that came without their content, and fails for as long as any of them does. */
export async function* rereadPartialRows(run: Run): Steps {
  const { partialRows } = run;
  if (!partialRows.rereading) return;
  const { position } = partialRows.rereading;
  const round = partialRows.rereading.round + (position ? 0 : 1);
  yield* seek(run, round, position ?? positionAt(0));

  const rows = await partialRows.list();
  const partialIds = rows.filter((row) => row.round === round).map(({ id }) => id);
  const gone = rows.filter((row) => row.round < round).map(({ id }): SavedValue => [sightingKey(id), null]);
  if (gone.length > 0) {
    yield wantComparison(run);
    // The copy may hold an old version of these, so what has been read of removals vouches for nothing.
    yield run.noting({ removalsAt: undefined, partialGoneAt: run.context.now() }, ...gone);
  }
  yield run.noting({}, partialRows.saving(partialIds.length > 0 ? { round } : undefined));
  if (partialIds.length > 0) throw stillPartial(partialIds);
}
