import type { FinchnodeRecord, RecordsByCategory } from "../records";
import {
  activeConsents,
  type Consent,
  type LogEntry,
  missingCategories,
  type Patient,
  type Session,
  type StoredRecord,
  sessionStatus,
} from "./state";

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

export function wireApp(environment: string, categories: Set<string>): Json {
  return {
    id: "00000000-0000-4000-8000-000000000001",
    object: "app",
    name: "Simulated application",
    environment,
    status: environment === "sandbox" ? "sandbox" : "live",
    categories: [...categories],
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

function syncStatusOf(active: Consent[], available: string[]): string {
  if (active.every(({ sync }) => sync?.status === "complete")) return "complete";
  return available.length === 0 && active.every(({ sync }) => !sync) ? "not_started" : "partial";
}

export function wireMeta(patient: Patient, changeCursor: string, now: number): Json {
  const active = activeConsents(patient);
  const missing = [...new Set(active.flatMap((consent) => missingCategories(patient, consent)))];
  const available = categoriesOf(active).filter((category) => !missing.includes(category));
  const syncStatus = syncStatusOf(active, available);
  const preparedAt = iso(now);
  return {
    preparedAt,
    schemaVersion: 2,
    syncStatus,
    dataAsOf: syncStatus === "not_started" ? null : preparedAt,
    lastSuccessfulSyncAt: syncStatus === "complete" ? preparedAt : null,
    availableCategories: available,
    missingCategories: missing,
    warnings: missing.map((category) => ({
      category,
      code: "category_missing",
      message: "The source has not supplied this category.",
      retryable: true,
    })),
    sources: sourcesOf(active),
    changeCursor,
    disclaimer: "Simulated data.",
  };
}

/** The parts of a snapshot that hold one resource type of a category. Which type goes where is inferred from their names. */
const SIDE_PARTS: Record<string, Record<string, string>> = {
  medications: {
    MedicationAdministration: "medicationAdministrations",
    MedicationDispense: "medicationDispenses",
  },
  labs: { DiagnosticReport: "diagnosticReports" },
  encounters: { Appointment: "appointments", CareTeam: "careTeam" },
  documents: { Composition: "clinicalNotes" },
};

function snapshotParts(category: string, list: StoredRecord[]): [name: string, part: unknown][] {
  const ofType = (type: string): StoredRecord[] => list.filter(({ resourceType }) => resourceType === type);
  const besides = (types: string[]): StoredRecord[] =>
    list.filter(({ resourceType }) => !types.includes(resourceType ?? ""));
  if (category === "demographics") return [[category, list[0] ? { ...list[0], records: list } : null]];
  if (category === "claims") {
    return [[category, { coverages: ofType("Coverage"), explanationsOfBenefit: besides(["Coverage"]) }]];
  }
  const sideParts = SIDE_PARTS[category] ?? {};
  return [
    [category, besides(Object.keys(sideParts))],
    ...Object.entries(sideParts).map(([type, name]): [string, unknown] => [name, ofType(type)]),
  ];
}

export function wireSnapshot(
  active: Consent[],
  records: [category: string, StoredRecord[]][],
  meta: Json,
): Json {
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
    data: Object.fromEntries(records.flatMap(([category, list]) => snapshotParts(category, list))),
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
  session,
  sync,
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
    requestedCategories: session.categories,
    syncMode: session.syncMode ?? "continuous",
    syncStatus: sync?.status ?? "syncing",
    dataAsOf: sync ? iso(sync.endedAt) : null,
    grantedScopes: [],
    organization: organizationOf(source),
    source,
    signedAt: iso(signedAt),
    expiresAt: status === "expired" ? iso(endedAt) : null,
    revokedAt: status === "revoked" ? iso(endedAt) : null,
    policyVersion: "1",
  };
}

function wireSync(consent: Consent | undefined, missing: readonly string[]): Json {
  const { categories = [], sync } = consent ?? {};
  const failure = { code: "source_unavailable", message: "The source did not answer.", retryable: true };
  return {
    status: consent ? (sync?.status ?? "syncing") : "not_started",
    syncId: null,
    startedAt: consent ? iso(consent.signedAt) : null,
    completedAt: sync ? iso(sync.endedAt) : null,
    grantedCategories: categories,
    availableCategories: categories.filter((category) => !missing.includes(category)),
    missingCategories: missing,
    warnings: [],
    failure: sync?.status === "failed" ? failure : null,
  };
}

export function wireSession(
  session: Session,
  patient: Patient | undefined,
  environment: string,
  now: number,
): Json {
  const { consent, syncMode = "continuous" } = session;
  return {
    id: session.id,
    object: "connect_session",
    status: sessionStatus(session, now),
    categories: session.categories,
    syncMode,
    persistentSyncRequested: syncMode === "continuous",
    durationDays: session.durationDays ?? 365,
    subject: consent?.subject ?? null,
    organization: consent ? organizationOf(consent.source) : null,
    createdAt: iso(session.createdAt),
    expiresAt: iso(session.expiresAt),
    completedAt: consent ? iso(consent.signedAt) : null,
    externalId: session.externalId ?? null,
    returnUrl: session.returnUrl ?? null,
    environment,
    sync: wireSync(consent, patient && consent ? missingCategories(patient, consent) : []),
  };
}
