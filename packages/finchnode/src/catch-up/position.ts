import { isObject, type SavedState } from "@hooks/core/provider";
import type { FeedId, RecordChange } from "../changes";
import { isId } from "../endpoints";
import type { Snapshot } from "../snapshot";

/** The consent that a feed was listed under, as text in which each source's name stands in quotes. */
export interface Terms {
  /** What the user list said of the subject. */
  consent?: string | undefined;
  /** The receipts that covered the category, if a snapshot was read. */
  receipts?: string | undefined;
}

/** What is saved for a feed. That it exists at all means that the caller may hold records. */
export interface Position extends Terms {
  /** Where the change feed goes on. Without one, the feed must be listed. */
  cursor?: string | undefined;
  /**
   * A record came from a source that the terms do not name. Had that source been granted and revoked between
   * two looks, nothing else would show it, so `"new"` calls for one more listing. Release 0.1.0 chose the name.
   */
  strays?: "new" | "checked" | undefined;
  /** The last listing called itself incomplete: `"missing"` if it named this category. */
  partial?: "missing" | "other" | undefined;
  /** The sources of the records that the caller may hold. Only `catchUp` notes them. */
  heldSources?: string[] | undefined;
  /** The sources of earlier terms, whose records the caller may still hold. If one ends, `catchUp` owes a `reset`. */
  earlierSources?: unknown[] | undefined;
}

/** What the user list says of a subject. */
export interface ListedUser {
  /** All of it, in a form that does not depend on its order. */
  consent: string;
  /** `undefined` if they are unreadable. */
  categories: string[] | undefined;
  /** With several, one receipt can end and leave the entry as it was. */
  severalSources: boolean;
}

export function listedUserOf({ consentedAt, categories, sources }: Record<string, unknown>): ListedUser {
  const sorted = (list: unknown): unknown[] =>
    [list]
      .flat()
      .map((item) => (isObject(item) ? [item.system, item.organization] : item))
      .sort();
  return {
    consent: JSON.stringify([consentedAt, sorted(categories), sorted(sources)]),
    categories: Array.isArray(categories) && categories.every(isId) ? categories : undefined,
    severalSources: sorted(sources).length > 1,
  };
}

export function receiptsFor({ receipts }: Pick<Snapshot, "receipts">, category: string): string {
  const covering = receipts.filter(({ categories }) => categories?.includes(category) !== false);
  return JSON.stringify(covering.map(({ id, source }) => [id, source]).sort());
}

export function names({ consent, receipts }: Terms, source: string | undefined): boolean {
  return source === undefined || (receipts ?? consent)?.includes(JSON.stringify(source)) !== false;
}

/** Reads what `receiptsFor` gave. */
export function receiptsIn(receipts = "[]"): [id: string, source: string | null][] {
  return JSON.parse(receipts);
}

/** The sources that terms name. A receipt with no source gives `null`. */
export function sourcesIn({ consent, receipts }: Terms): unknown[] {
  if (receipts !== undefined) return receiptsIn(receipts).map(([, source]) => source);
  const sources = (JSON.parse(consent ?? "[]") as unknown[][])[2] ?? [];
  return sources.map((source) => [source].flat()[0]);
}

export function sourceOf(change: RecordChange): string | undefined {
  return change.type === "upsert" && typeof change.record.source === "string"
    ? change.record.source
    : undefined;
}

export function hasUnnamedSource(changes: RecordChange[], terms: Terms): boolean {
  return [...new Set(changes.map(sourceOf))].some((source) => !names(terms, source));
}

export function partialIn(meta: unknown, category: string): "missing" | "other" {
  const missing =
    isObject(meta) && Array.isArray(meta.missingCategories) && meta.missingCategories.includes(category);
  return missing ? "missing" : "other";
}

/** All that is saved about a subject's records is below this key. */
export function subjectKey(subject?: string): string[] {
  return subject === undefined ? ["subject"] : ["subject", subject];
}

export function feedKey({ subject, category }: FeedId): string[] {
  return [...subjectKey(subject), "feed", category];
}

/** The feeds whose records the caller may hold, of some subjects or of all. */
export async function savedFeeds<Saved = Position>(
  state: SavedState,
  only?: readonly string[] | ReadonlySet<string>,
): Promise<(FeedId & { position: Saved })[]> {
  const feeds: (FeedId & { position: Saved })[] = [];
  for (const each of only ?? [undefined]) {
    for await (const [[, subject = "", kind, category = ""], position] of state.list<Saved>(
      subjectKey(each),
    )) {
      if (kind === "feed") feeds.push({ subject, category, position });
    }
  }
  return feeds;
}
