import type { FinchnodeRecord, RecordsByCategory } from "../records";
import type { Consent, LogEntry, StoredRecord } from "./world";

type Json = Record<string, unknown>;

function fields(resourceType: string, label: string | undefined, nullable: string): Json {
  const nulls = Object.fromEntries(nullable.split(" ").map((name) => [name, null]));
  return { resourceType, ...(label && { [label]: resourceType }), ...nulls };
}

const observation = fields("Observation", "name", "value unit status date referenceRange interpretation");

/** The fields that FinchNode's contract requires of each category's records. */
const REQUIRED_FIELDS: Record<keyof RecordsByCategory, Json> = {
  demographics: fields("Patient", "name", "birthDate gender address phone email"),
  medications: fields(
    "MedicationRequest",
    "name",
    "dosage frequency status startDate endDate prescriber reason",
  ),
  conditions: fields("Condition", "name", "status verificationStatus severity onsetDate recordedDate"),
  labs: observation,
  vitals: observation,
  allergies: fields(
    "AllergyIntolerance",
    "substance",
    "reaction severity status verificationStatus recordedDate",
  ),
  immunizations: fields("Immunization", "name", "code status date manufacturer lotNumber"),
  encounters: fields("Encounter", "type", "status class startDate endDate location provider reason"),
  documents: fields(
    "DocumentReference",
    "type",
    "status documentStatus description createdDate indexedDate contentType",
  ),
  claims: fields("ExplanationOfBenefit", undefined, "status outcome claimType providerName"),
};

export const CATEGORIES: readonly string[] = Object.keys(REQUIRED_FIELDS);

const iso = (ms: number): string => new Date(ms).toISOString();
const organizationOf = (source: string): string => `Organization of ${source}`;
const categoriesOf = (consents: Consent[]): string[] => [
  ...new Set(consents.flatMap(({ categories }) => categories)),
];

function sourcesOf(consents: Consent[]): Json[] {
  return [...new Set(consents.map(({ source }) => source))].map((system) => ({
    system,
    organization: organizationOf(system),
  }));
}

export function blankRecord(category: string, id: string, source: string, now: number): FinchnodeRecord {
  return {
    id,
    resourceType: "Basic",
    sourceRecordId: id,
    source,
    sourceName: organizationOf(source),
    codes: [],
    sourceUpdatedAt: null,
    syncedAt: iso(now),
    ...REQUIRED_FIELDS[category as keyof RecordsByCategory],
  };
}

export function wireApp(environment: string, consents: Consent[]): Json {
  return {
    id: "00000000-0000-4000-8000-000000000001",
    object: "app",
    name: "Simulated application",
    environment,
    status: environment === "sandbox" ? "sandbox" : "live",
    categories: [...new Set([...CATEGORIES, ...categoriesOf(consents)])],
  };
}

export function wireUser(active: Consent[]): Json {
  const { subject, signedAt } = active.at(-1) as Consent;
  return {
    id: subject,
    object: "user",
    categories: categoriesOf(active),
    sources: sourcesOf(active),
    consentedAt: iso(signedAt),
  };
}

export function wireMeta(active: Consent[], changeCursor: string, now: number): Json {
  return {
    preparedAt: iso(now),
    schemaVersion: 2,
    syncStatus: "complete",
    dataAsOf: iso(now),
    lastSuccessfulSyncAt: iso(now),
    availableCategories: categoriesOf(active),
    missingCategories: [],
    warnings: [],
    sources: sourcesOf(active),
    changeCursor,
    disclaimer: "Simulated data.",
  };
}

export function wireSnapshot(
  active: Consent[],
  records: [category: string, StoredRecord[]][],
  meta: Json,
): Json {
  const section = (category: string, list: StoredRecord[]): unknown => {
    if (category === "claims") return { coverages: [], explanationsOfBenefit: list };
    if (category === "demographics") return list[0] ? { ...list[0], records: list } : null;
    return list;
  };
  return {
    id: active[0]?.subject,
    object: "health_record",
    categories: records.map(([category]) => category),
    consent: {
      status: "active",
      receiptIds: active.map(({ receiptId }) => receiptId),
      expiresAt: null,
      receipts: active.map(({ receiptId, categories, source }) => ({
        id: receiptId,
        categories,
        source,
        expiresAt: null,
      })),
    },
    sources: sourcesOf(active).map((source) => ({ ...source, lastSyncedAt: null })),
    data: Object.fromEntries(records.map(([category, list]) => [category, section(category, list)])),
    meta,
  };
}

export function wireChange(
  category: string,
  { sequence, type, record, at }: LogEntry,
  current: StoredRecord | undefined,
): Json {
  return {
    id: `chg_${sequence}`,
    object: "record_change",
    sequence,
    category,
    changeType: type === "upsert" ? "upsert" : "delete",
    recordId: record.id,
    recordType: record.resourceType,
    source: record.source,
    sourceRecordId: record.sourceRecordId ?? record.id,
    syncId: null,
    changedAt: iso(at),
    record: (type === "upsert" && current) || null,
  };
}

export function wireReceipt({
  receiptId,
  subject,
  status,
  categories,
  source,
  signedAt,
  endedAt = 0,
}: Consent): Json {
  return {
    id: receiptId,
    object: "consent_receipt",
    subject,
    action: "share",
    status,
    purpose: "Testing",
    categories,
    requestedCategories: categories,
    syncMode: "continuous",
    syncStatus: "complete",
    dataAsOf: iso(signedAt),
    grantedScopes: [],
    organization: organizationOf(source),
    source,
    signedAt: iso(signedAt),
    expiresAt: status === "expired" ? iso(endedAt) : null,
    revokedAt: status === "revoked" ? iso(endedAt) : null,
    policyVersion: "1",
  };
}

export function wireSession(
  { sessionId, subject, categories, source, externalId, signedAt }: Consent,
  environment: string,
): Json {
  const at = iso(signedAt);
  return {
    id: sessionId,
    object: "connect_session",
    status: "completed",
    categories,
    syncMode: "continuous",
    persistentSyncRequested: true,
    durationDays: 365,
    subject,
    organization: organizationOf(source),
    createdAt: at,
    expiresAt: at,
    completedAt: at,
    externalId,
    returnUrl: null,
    environment,
    sync: {
      status: "complete",
      syncId: null,
      startedAt: at,
      completedAt: at,
      grantedCategories: categories,
      availableCategories: categories,
      missingCategories: [],
      warnings: [],
      failure: null,
    },
  };
}
