/* What a mirror saves about FinchNode. Times are on the mirror's clock. */
import type { MirrorContext, MirrorStep } from "@hooks/core/provider";
import { type Position, subjectKey, type Terms } from "../catch-up/position";
import type { Selection } from "../catch-up/selection";
import type { FinchnodeMirrorChange } from "../changes";
import type { Call } from "../endpoints";

/** What one task works with. */
export type Run = MirrorContext & Pick<Call, "api"> & { selection: Selection };

export type RunStep = MirrorStep<FinchnodeMirrorChange>;
export type Steps<Result = void> = AsyncGenerator<RunStep, Result>;

/** A subject's entry in the user list. Every subject that may have records in the copy has one. */
export interface Listed {
  /** `null` while the list does not have the subject. */
  consent: string | null;
  categories?: string[] | undefined;
  severalSources?: boolean;
  /** Release 0.1.0 loaded the subject, so its first visit is no first load. */
  carriedOver?: boolean;
  /** When the reading of the list began that found this entry. */
  at?: number;
  /** Up to this time, the list had the entry that the subject was last visited under. */
  since?: number | undefined;
}

/** The last visit to a subject. */
export interface Visit {
  /** What consent covered at this time has been compared with each feed's terms. */
  at: number;
  consent: string | null;
  /** The categories that were selected. */
  selection: string;
  /** Adds up to the next reading of a feed that no hint asks for. */
  credit: number;
  /** How each receipt's sync ended, as found while these categories were missing. */
  syncs?: { missing: string; ended: Record<string, "complete" | "short"> } | undefined;
  /** When the receipts of a subject who asked for deletion were last judged. */
  reviewedAt?: number | undefined;
}

/** A listing that is under way. */
export interface ListingProgress {
  startedAt: number;
  mark: number;
  round: number;
  /** It passes on no upserts. */
  onlyDeletes?: boolean | undefined;
  /** Where the listing goes on. */
  page?: string | undefined;
  /** The first page's cursor into the change feed. */
  cursor?: string | undefined;
  partial?: Position["partial"];
  hasUnnamedSource?: boolean;
  hasNameless?: boolean;
}

export interface FeedState extends Position {
  /** It has yet to be loaded: for the first time, or again after a part of it was. */
  loading?: "first" | "again" | undefined;
  /** It must be listed, because its terms have changed from these. */
  changedFrom?: Terms | undefined;
  /** With `changedFrom`: the only sources that every `permit` since then has let in. */
  permittedThroughout?: string[] | undefined;
  /** The sources that earlier terms named. Only for these is it sure that records and receipts use the same name. */
  formerSources?: string[] | undefined;
  listing?: ListingProgress | undefined;
  /** An incomplete listing lacked rows that the copy holds. With `"unsure"`, they may have gone unannounced. */
  lacksRows?: "unsure" | "followed" | undefined;
  /** The sources whose history is still arriving, `null` for any. */
  syncing?: (string | null)[] | undefined;
  /** Those whose last history has arrived and has yet to be read, and when it came. */
  syncEnded?: { sources: (string | null)[]; at?: number | undefined } | undefined;
  /** What may be loaded after the deletion request of this time. With no `sources`, all may. */
  permit?: { requestedAtMs: number; sources?: string[] | undefined } | undefined;
  /** Release 0.1.0's form of `permit`. */
  withheld?: string[] | undefined;
  /** A digest of the category's part of a snapshot from before the feed was last read. */
  hint?: string | undefined;
  /** The copy has every change from before this time. */
  readAt?: number | undefined;
  /** When the last listing began that accounted for every row. */
  listedAt?: number | undefined;
}

/** The last reading of the user list that reached its end. */
export interface LastList {
  startedAt: number;
  selection: string;
}

export const LISTED_KEY = ["listed"];
export const LAST_LIST_KEY = ["last-list"];
/** How many feeds a visit can afford to read unasked, or `"all"`. */
export const PACE_KEY = ["pace"];
export const TALLY_KEY = ["tally"];
export type Pace = number | "all";

export const listedKey = (subject: string): string[] => [...LISTED_KEY, subject];
/** It sorts before the keys of the subject's feeds. */
export const visitKey = (subject: string): string[] => [...subjectKey(subject), "consent"];

const sorted = (names: ReadonlySet<string> | undefined): string[] | null =>
  names ? [...names].sort() : null;

/** Stands for what is selected of one subject, or of all. */
export function selectionText(selection: Selection, subject?: string): string {
  if (subject === undefined)
    return JSON.stringify([sorted(selection.subjects), sorted(selection.categories)]);
  return JSON.stringify(selection.has({ subject }) ? sorted(selection.categories) : []);
}

/** The time up to which a subject's feeds are known to be the right ones, under the right terms. */
export function consentKnownAt(
  listed: Listed,
  visit: Visit | undefined,
  selection: string,
): number | undefined {
  if (visit === undefined) return listed.since;
  if (visit.selection !== selection) return undefined;
  return visit.consent === listed.consent ? visit.at : earliest(visit.at, listed.since);
}

/** `undefined` stands for never. */
export function earliest(a: number | undefined, b: number | undefined): number | undefined {
  return a === undefined || b === undefined ? undefined : Math.min(a, b);
}
