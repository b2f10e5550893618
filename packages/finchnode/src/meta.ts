import { isObject } from "@hooks/core/provider";
import type { Category } from "./records";

/** Something that went wrong while FinchNode read a source. */
export interface SyncWarning {
  /** FinchNode's name for it. */
  code: string;
  /** What happened, in words. */
  message: string;
  /** The category that it concerns. */
  category?: Category | null;
  /** The FHIR resource type that it concerns. */
  resourceType?: string | null;
  /** Whether a later sync may succeed. */
  retryable?: boolean;
}

/** How whole and how fresh a listing is, as FinchNode sent it. */
export interface ListingMeta {
  /** How far FinchNode has got with the subject's sources. */
  syncStatus?: "not_started" | "partial" | "complete" | (string & {});
  /** The categories that the sources have supplied. */
  availableCategories?: Category[];
  /** The categories that they have not. A record that is absent from one of these may still exist. */
  missingCategories?: Category[];
  /** What went wrong. */
  warnings?: SyncWarning[];
  /** How fresh the records are, in ISO 8601. */
  dataAsOf?: string | null;
  /** When a sync last succeeded, in ISO 8601. */
  lastSuccessfulSyncAt?: string | null;
  /** When the answer was made, in ISO 8601. */
  preparedAt?: string;
}

/** Whether an answer's `meta` says that records of this category may be absent from it. */
export function isIncomplete(meta: unknown, category: string): boolean {
  if (!isObject(meta)) return false;
  const { syncStatus, missingCategories } = meta;
  if (Array.isArray(missingCategories) && missingCategories.includes(category)) return true;
  // A status that this release does not know gives no leave to delete.
  return typeof syncStatus === "string" && syncStatus !== "complete";
}
