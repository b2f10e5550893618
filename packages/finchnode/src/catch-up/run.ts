import type { FeedState, MirrorStep } from "@hooks/core/provider";
import type { FeedId, FinchnodeMirrorChange } from "../changes";
import type { Call } from "../endpoints";
import type { Selection } from "./selection";

/** What the parts of one catch-up, or of one task of a mirror, share. */
export interface Run extends Call {
  state: FeedState;
  selection: Selection;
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

/** The feeds whose records the caller may hold, of one subject or of all. */
export async function savedFeeds(state: FeedState, only?: string): Promise<FeedId[]> {
  const feeds: FeedId[] = [];
  for await (const [[, subject = "", kind, category = ""]] of state.list(subjectKey(only))) {
    if (kind === "feed") feeds.push({ subject, category });
  }
  return feeds;
}
