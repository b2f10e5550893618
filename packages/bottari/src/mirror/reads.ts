import type { SavedValue, Task } from "@hooks/core/provider";
import { frontier } from "../catch-up/paging";
import { LIVE_KEY } from "../catch-up/read";
import { positionAt } from "../catch-up/scan";
import { restAfter, wantComparison } from "./comparison";
import type { Rest, Run, RunStep, Steps } from "./run";
import type { BottariMirrorDelete } from "./source";
import { type Claim, comparisonTask, READ, TRASH, VERIFY } from "./tasks";
import { readRecentTrash, readWholeTrash } from "./trash";

/** While events keep coming, the wait between reads doubles from the first of these to the second. */
const SHORTEST_REST_MS = 500;
const LONGEST_REST_MS = 10_000;
const CLAIMS_KEY = ["claims"];
const CLAIMS_PER_TASK = 1000;

/** The step that puts a task off, so that more events merge into it. There is none once it has rested. */
function putOff({ context }: Run, task: Task, rest: Rest | undefined): RunStep | undefined {
  const now = context.now();
  // A clock that a test has stopped would never end the rest.
  if (context.eager || !rest || now <= rest.at || now >= rest.at + rest.ms) return undefined;
  return { changes: [], tasks: [{ ...task, afterMs: rest.at + rest.ms - now }] };
}

function nextRest(last: Rest | undefined, at: number): Rest {
  const keepsComing = last !== undefined && at - last.at < last.ms + LONGEST_REST_MS / 2;
  return { at, ms: keepsComing ? Math.min(2 * last.ms, LONGEST_REST_MS) : SHORTEST_REST_MS };
}

/** Reads the live rows edited since the saved position. Before the first load there is none: it will read everything. */
async function* readEdits(run: Run, notes: { read?: Rest } = {}): Steps {
  if (run.live === undefined) return;
  const startedAt = run.context.now();
  for await (const answer of run.reading.scan({ of: "live", from: run.live })) {
    const step = await run.stepFor(answer, [LIVE_KEY, answer.position]);
    if (answer.gaps?.length !== 0) {
      yield step;
      continue;
    }
    // With no trash to read, only a comparison finds what has gone.
    const removals = run.reader.trash === "none" && { removalsAt: startedAt };
    const { save, covered } = run.noting({ ...notes, ...removals, editsAt: startedAt }, ...(step.save ?? []));
    yield { ...step, save, covered };
  }
  run.reading.throwForGaps();
}

export async function* check(run: Run): Steps {
  const tasks = run.isComparisonDue ? [comparisonTask(run.comparedAt === undefined ? "load" : "check")] : [];
  if (run.live && run.reader.trash !== "none") tasks.unshift(TRASH);
  yield { changes: [], tasks };
  yield* readEdits(run);
}

export async function* readForEvent(run: Run): Steps {
  const later = putOff(run, READ, run.notes.read);
  if (later) yield later;
  else yield* readEdits(run, { read: nextRest(run.notes.read, run.context.now()) });
}

/** The claims that the copy does not agree with. */
async function unmet<Item extends { claim: Claim; id: string }>(
  { context }: Run,
  claims: Item[],
): Promise<Item[]> {
  const held = await context.copy.holds(claims.map(({ id }) => [id]));
  return claims.filter(({ claim }, index) => held[index] !== (claim === "arrived" ? "yes" : "no"));
}

/** Events can come late or out of order, so a claim only says where to look. Most cost no request. */
export async function* noteClaim(run: Run, claim: Claim, id: string): Steps {
  if ((await unmet(run, [{ claim, id }])).length === 0) return;
  yield { changes: [], save: [[[...CLAIMS_KEY, claim, id], true]], tasks: [VERIFY] };
}

/** Looks for what events have claimed, the cheapest way first. */
export async function* verifyClaims(run: Run): Steps {
  const { state, now } = run.context;
  const later = putOff(run, VERIFY, run.notes.verify);
  if (later) return yield later;
  const startedAt = now();
  const all: { key: string[]; claim: Claim; id: string }[] = [];
  for await (const [key] of state.list(CLAIMS_KEY)) {
    if (all.push({ key, claim: key[1] as Claim, id: key[2] as string }) === CLAIMS_PER_TASK) break;
  }
  let open = all;
  async function isOpen(kind?: Claim): Promise<boolean> {
    open = await unmet(run, open);
    return open.some(({ claim }) => claim === (kind ?? claim));
  }

  const { trash } = run.reader;
  if (await isOpen("arrived")) yield* readEdits(run);
  if (run.live && trash !== "none" && (await isOpen("trashed"))) yield* readRecentTrash(run, run.live);
  if (run.live && trash === "all" && (await isOpen("trashed"))) yield* readWholeTrash(run);
  const done = all.map(({ key }): SavedValue => [key, null]);
  const rest = nextRest(run.notes.verify, startedAt);
  const step = run.noting(
    { verify: { ...rest, ms: Math.max(rest.ms, restAfter(now() - startedAt)) } },
    ...done,
  );
  const { save, tasks = [] } = (await isOpen()) ? wantComparison(run, ...done) : step;
  yield { ...step, save, tasks: all.length === CLAIMS_PER_TASK ? [...tasks, VERIFY] : tasks };
}

/** What is needed to give a row's change again: where to find the row, or why it went. */
export type SetAside = { minute: number; backfill: boolean } | Pick<BottariMirrorDelete, "reason">;

/** If the row is no longer in its minute, it has been edited, which a read by time shows, or it has gone. */
export async function* retryRow(run: Run, id: string, change: SetAside): Steps {
  const { dataSourceId } = run.reader;
  if ("reason" in change)
    return yield { changes: [{ type: "delete", dataSourceId, id, reason: change.reason }] };
  for await (const answer of run.reading.scan({
    of: "live",
    from: positionAt(change.minute),
    expectsRows: true,
  })) {
    const found = answer.changes.find((each) => each.id === id);
    if (found?.type === "upsert")
      return yield { changes: [{ ...found, isNew: true, backfill: change.backfill }] };
    if (answer.partialIds.includes(id))
      return yield await run.stepFor({ ...answer, changes: [], partialIds: [id] });
    if (frontier(answer.position.place) > change.minute) break;
  }
  run.reading.throwForGaps();
  yield* readEdits(run);
  // The copy has an old version, which would pass for the present one if the row came back.
  if ((await run.context.copy.holds([[id]]))[0] === "doubtful") yield wantComparison(run);
}
