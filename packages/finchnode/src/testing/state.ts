import type { FinchnodeRecord } from "../records";
import type { Grant } from "./inputs";

export type StoredRecord = FinchnodeRecord & { source: string };

export interface Consent extends Grant {
  status: "active" | "revoked" | "expired";
  categories: readonly string[];
  source: string;
  session: Session;
  signedAt: number;
  endedAt?: number;
  /** The last sync to end. There is none while the history is still arriving. */
  sync: Sync | undefined;
}

export interface Sync {
  status: "complete" | "partial" | "failed";
  missing: readonly string[];
  endedAt: number;
}

/** What an application asks of a patient. */
export interface SessionRequest {
  externalId?: string;
  categories?: readonly string[];
  syncMode?: string;
  durationDays?: number;
  returnUrl?: string;
}

export interface Session extends SessionRequest {
  id: string;
  categories: readonly string[];
  createdAt: number;
  expiresAt: number;
  canceled: boolean;
  consent?: Consent;
}

export interface LogEntry {
  sequence: number;
  /** A `tombstone` is a delete that stays visible although no consent covers its source. */
  type: "upsert" | "delete" | "tombstone";
  record: StoredRecord;
  at: number;
}

export interface StoredFeed {
  /** In order of creation. A deleted record leaves a hole, so that a listing's cursor stays valid. */
  slots: (StoredRecord | undefined)[];
  slotOf: Map<string, number>;
  log: LogEntry[];
}

export interface Patient {
  subject: string;
  consents: Consent[];
  feeds: Map<string, StoredFeed>;
  deletionRequestedAt: number;
}

export function activeConsents(patient: Patient): Consent[] {
  return patient.consents.filter((consent) => consent.status === "active");
}

export function sourcesCovering(consents: Consent[], category: string): Set<string> {
  return new Set(
    consents.filter((consent) => consent.categories.includes(category)).map((consent) => consent.source),
  );
}

export function recordsFrom(feed: StoredFeed | undefined, sources: Set<string>): StoredRecord[] {
  return (feed?.slots ?? []).filter(
    (record): record is StoredRecord => !!record && sources.has(record.source),
  );
}

export function sessionStatus(
  session: Session,
  now: number,
): "completed" | "canceled" | "expired" | "pending" {
  if (session.consent) return "completed";
  if (session.canceled) return "canceled";
  return now < session.expiresAt ? "pending" : "expired";
}

/** What the last sync missed; or during the first one, the categories of which nothing has arrived yet. */
export function missingCategories(
  { feeds }: Patient,
  { sync, categories, source }: Consent,
): readonly string[] {
  if (sync) return sync.missing;
  return categories.filter(
    (category) => !feeds.get(category)?.slots.some((record) => record?.source === source),
  );
}
