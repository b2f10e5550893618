import type { FeedState, MirrorStep, SavedValue } from "@hooks/core/provider";
import type { FeedId, FinchnodeMirrorChange } from "../changes";
import type { Call } from "../endpoints";
import type { Selection } from "./selection";

/** What the parts of one catch-up, or of one task of a mirror, share. */
export interface Run extends Call {
  state: FeedState;
  selection: Selection;
  now(): number;
  /** A mirror commits a step's changes and position together, saves its agenda, and knows of deletions. */
  mirrored: boolean;
}

export type RunStep = MirrorStep<FinchnodeMirrorChange>;

/** All that is saved about a subject, deletion requests aside, is below this key. */
export function subjectKey(subject?: string): string[] {
  return subject === undefined ? ["subject"] : ["subject", subject];
}

export function feedKey({ subject, category }: FeedId): string[] {
  return [...subjectKey(subject), "feed", category];
}

/** The feeds whose records the caller may hold, of some subjects or of all. */
export async function savedFeeds(
  state: FeedState,
  only?: readonly string[] | ReadonlySet<string>,
): Promise<FeedId[]> {
  const feeds: FeedId[] = [];
  for (const each of only ?? [undefined]) {
    for await (const [[, subject = "", kind, category = ""]] of state.list(subjectKey(each))) {
      if (kind === "feed") feeds.push({ subject, category });
    }
  }
  return feeds;
}

const WRITES_PER_STEP = 1000;

/** Saves any number of writes, in order, in steps of a bounded size. */
export function* saveInSteps(writes: SavedValue[]): Generator<{ changes: []; save: SavedValue[] }> {
  for (let at = 0; at < writes.length; at += WRITES_PER_STEP) {
    yield { changes: [], save: writes.slice(at, at + WRITES_PER_STEP) };
  }
}
