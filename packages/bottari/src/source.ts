import type { MirrorSource, WebhookEvent } from "@hooks/core";
import { type FeedState, isObject, type MirrorTask, type SavedValue } from "@hooks/core/provider";
import type { BottariChange } from "./catch-up";
import { frontier } from "./paging";
import type { BottariRow } from "./rows";
import { type Leg, LIVE_KEY, RECENT_TRASH_KEY, type Reader, run, savedLeg } from "./run";
import { type Position, positionAt } from "./scan";
import { wakesFor } from "./wakes";

const SWEEP_KEY = ["sweep"];
const COMPARISON_KEY = ["comparison"];
const COMPARISON_SWEEP_KEY = ["comparison-sweep"];

/** The progress of a scan that belongs to one comparison, or with `comparison` 0 to none. */
interface Progress {
  comparison: number;
  position: Position;
  startedAt: number;
}

/** A scan that cannot get past a gap starts over this often, so that the rows before the gap are compared too. */
const START_OVER_AFTER_MS = 86_400_000;

/** A row without its hosted files' addresses, which differ on every read. */
function stableContent(row: BottariRow): string {
  const text = JSON.stringify(row);
  if (!text.includes('"expiry_time"')) return text;
  return JSON.stringify(row, (_, value: unknown) =>
    isObject(value) && typeof value.url === "string" && "expiry_time" in value
      ? { ...value, url: undefined, expiry_time: undefined }
      : value,
  );
}

/**
 * A scan from the very beginning, which resumes if it is cut short. Once complete it has covered
 * everything up to its own start, so it also brings forward the position that reads by time go on from.
 */
async function wholeLeg(state: FeedState, key: string[], comparison: number, now: number): Promise<Leg> {
  const inTrash = key !== COMPARISON_KEY;
  const timedKey = inTrash ? RECENT_TRASH_KEY : LIVE_KEY;
  const saved = await state.get<Progress>(key);
  const resumed = saved?.comparison === comparison ? saved : undefined;
  const startedAt = resumed?.startedAt ?? now;
  let timed = await state.get<Position>(timedKey);
  return {
    inTrash,
    start: resumed?.position ?? positionAt(0),
    save({ position, gaps, horizon }) {
      // A finished sweep starts afresh. A comparison's live scan keeps its end, to go on from there
      // if the sweep after it is cut short.
      const afresh = gaps && (inTrash || (gaps.length > 0 && now - startedAt >= START_OVER_AFTER_MS));
      const values: SavedValue[] = [[key, afresh ? null : { comparison, position, startedAt }]];
      if (timed === undefined || (gaps?.length === 0 && horizon > frontier(timed.place))) {
        timed = positionAt(horizon);
        values.push([timedKey, timed]);
      }
      return values;
    },
  };
}

async function legsFor(task: MirrorTask, state: FeedState, { trash, now }: Reader): Promise<Leg[]> {
  if (task.kind === "compare") {
    const live = await wholeLeg(state, COMPARISON_KEY, task.comparison, now());
    return trash === "none"
      ? [live]
      : [live, await wholeLeg(state, COMPARISON_SWEEP_KEY, task.comparison, now())];
  }
  const position = await state.get<Position>(LIVE_KEY);
  // The first comparison has yet to start, and it will read everything.
  if (position === undefined) return [];
  const live = await savedLeg(state, LIVE_KEY, position);
  if (trash === "none") return [live];
  if (trash === "all" && task.kind === "catch_up") return [live, await wholeLeg(state, SWEEP_KEY, 0, now())];
  return [live, await savedLeg(state, RECENT_TRASH_KEY, positionAt(frontier(position.place)))];
}

export function source(reader: Reader): MirrorSource<BottariChange, WebhookEvent> {
  return {
    identity: () => reader.identity,
    wakesFor: (event) => wakesFor(event, reader.dataSourceId, reader.overlapMs),
    async *read(task, { state, signal }) {
      yield* run(reader, await legsFor(task, state, reader), { signal, mayDefer: false });
    },
    effectOf: (change) =>
      change.type === "upsert"
        ? { type: "upsert", row: [change.id], content: stableContent(change.row) }
        : { type: "delete", row: [change.id] },
    vanished: ([id]) => ({ type: "delete", id: id as string }),
  };
}
