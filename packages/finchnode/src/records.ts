import * as z from "zod";
import { maybeText, text } from "./fields";

/** A code from a clinical terminology. */
export interface Coding {
  /** The terminology's URI. */
  system?: string | null;
  /** The code. */
  code?: string | null;
  /** Its label. */
  display?: string | null;
}

/** What records of every category have. The client checks only `id`, and passes the rest on as sent. */
export interface FinchnodeRecord {
  /** The record's stable id. */
  id: string;
  /** The kind of resource, such as `MedicationRequest`. One category can hold several kinds. */
  resourceType?: string | null;
  /** Its id in the source system. */
  sourceRecordId?: string | null;
  /** The system that it came from. */
  source?: string | null;
  /** That system's display name. */
  sourceName?: string | null;
  /** Its clinical codes. */
  codes?: Coding[];
  /** When the source last changed it. */
  sourceUpdatedAt?: string | null;
  /** When FinchNode last read it. */
  syncedAt?: string | null;
}

/** Who the patient is. */
export interface DemographicRecord extends FinchnodeRecord {
  /** The patient's name. */
  name?: string | null;
  /** The date of birth, as `YYYY-MM-DD`. */
  birthDate?: string | null;
  /** The recorded gender. */
  gender?: string | null;
  /** The postal address. */
  address?: string | null;
  /** The telephone number. */
  phone?: string | null;
  /** The email address. */
  email?: string | null;
}

/** A prescription. Dispenses and administrations may have only the common fields. */
export interface MedicationRecord extends FinchnodeRecord {
  /** The medicine. */
  name?: string | null;
  /** How much to take. */
  dosage?: string | null;
  /** How often to take it. */
  frequency?: string | null;
  /** Such as `active`. */
  status?: string | null;
  /** When it starts. */
  startDate?: string | null;
  /** When it ends. */
  endDate?: string | null;
  /** Who prescribed it. */
  prescriber?: string | null;
  /** Why it was prescribed. */
  reason?: string | null;
}

/** A diagnosis or problem. */
export interface ConditionRecord extends FinchnodeRecord {
  /** The condition. */
  name?: string | null;
  /** Its clinical status. */
  status?: string | null;
  /** How certain it is. */
  verificationStatus?: string | null;
  /** How severe it is. */
  severity?: string | null;
  /** When it began. */
  onsetDate?: string | null;
  /** When it was recorded. */
  recordedDate?: string | null;
}

/** A lab result or a vital sign. Diagnostic reports may have only the common fields. */
export interface ObservationRecord extends FinchnodeRecord {
  /** What was measured. */
  name?: string | null;
  /** The result, of any JSON type. */
  value?: unknown;
  /** The unit of `value`. */
  unit?: string | null;
  /** Such as `final`. */
  status?: string | null;
  /** When it was measured. */
  date?: string | null;
  /** The normal range. */
  referenceRange?: string | null;
  /** How the result compares with that range. */
  interpretation?: string | null;
}

/** An allergy or intolerance. */
export interface AllergyRecord extends FinchnodeRecord {
  /** What causes it. */
  substance?: string | null;
  /** What happens. */
  reaction?: string | null;
  /** How severe it is. */
  severity?: string | null;
  /** Its clinical status. */
  status?: string | null;
  /** How certain it is. */
  verificationStatus?: string | null;
  /** When it was recorded. */
  recordedDate?: string | null;
}

/** A vaccination. */
export interface ImmunizationRecord extends FinchnodeRecord {
  /** The vaccine. */
  name?: string | null;
  /** The vaccine's code. */
  code?: string | null;
  /** Such as `completed`. */
  status?: string | null;
  /** When it was given. */
  date?: string | null;
  /** Who made it. */
  manufacturer?: string | null;
  /** Its lot. */
  lotNumber?: string | null;
}

/** A visit or a stay. */
export interface EncounterRecord extends FinchnodeRecord {
  /** The kind of visit. */
  type?: string | null;
  /** Such as `finished`. */
  status?: string | null;
  /** The setting, such as inpatient. */
  class?: string | null;
  /** When it began. */
  startDate?: string | null;
  /** When it ended. */
  endDate?: string | null;
  /** Where it was. */
  location?: string | null;
  /** Who gave the care. */
  provider?: string | null;
  /** Why it took place. */
  reason?: string | null;
}

/** The description of a clinical document. */
export interface DocumentRecord extends FinchnodeRecord {
  /** The kind of document. */
  type?: string | null;
  /** The status of the reference to it. */
  status?: string | null;
  /** The status of the document itself. */
  documentStatus?: string | null;
  /** What it is about. */
  description?: string | null;
  /** When it was written. */
  createdDate?: string | null;
  /** When it was indexed. */
  indexedDate?: string | null;
  /** Its media type. */
  contentType?: string | null;
}

/** Insurance coverage, or an explanation of benefit. */
export interface ClaimRecord extends FinchnodeRecord {
  /** Such as `active`. */
  status?: string | null;
  /** How the claim was decided. */
  outcome?: string | null;
  /** The kind of claim. */
  claimType?: string | null;
  /** Who gave the care. */
  providerName?: string | null;
}

/** The record type of each documented category. */
export interface RecordsByCategory {
  /** Who the patient is. */
  demographics: DemographicRecord;
  /** Medicines. */
  medications: MedicationRecord;
  /** Diagnoses. */
  conditions: ConditionRecord;
  /** Lab results. */
  labs: ObservationRecord;
  /** Vital signs. */
  vitals: ObservationRecord;
  /** Allergies. */
  allergies: AllergyRecord;
  /** Vaccinations. */
  immunizations: ImmunizationRecord;
  /** Visits. */
  encounters: EncounterRecord;
  /** Clinical documents. */
  documents: DocumentRecord;
  /** Insurance. */
  claims: ClaimRecord;
}

/** A category of records. FinchNode may add more. */
export type Category = keyof RecordsByCategory | (string & {});

/** A record of a category that this release does not know. It may have any category's fields. */
export type OtherRecord = DemographicRecord &
  MedicationRecord &
  ConditionRecord &
  ObservationRecord &
  AllergyRecord &
  ImmunizationRecord &
  EncounterRecord &
  DocumentRecord &
  ClaimRecord;

/** The record type of a category. */
export type RecordOf<Name extends Category> = Name extends keyof RecordsByCategory
  ? RecordsByCategory[Name]
  : OtherRecord;

const common = {
  id: text,
  resourceType: maybeText,
  sourceRecordId: maybeText,
  source: maybeText,
  sourceName: maybeText,
  codes: z.array(z.looseObject({ system: maybeText, code: maybeText, display: maybeText })).optional(),
  sourceUpdatedAt: maybeText,
  syncedAt: maybeText,
};

/** The schema of the fields that all records have. */
export const finchnodeRecordSchema: z.ZodType<FinchnodeRecord> = z.looseObject(common);

const observation = z.looseObject({
  ...common,
  name: maybeText,
  value: z.unknown().optional(),
  unit: maybeText,
  status: maybeText,
  date: maybeText,
  referenceRange: maybeText,
  interpretation: maybeText,
});

/** The schema of each category's records, for an application that wants more than `id` checked. */
export const finchnodeRecordSchemas: {
  readonly [Name in keyof RecordsByCategory]: z.ZodType<RecordsByCategory[Name]>;
} = {
  demographics: z.looseObject({
    ...common,
    name: maybeText,
    birthDate: maybeText,
    gender: maybeText,
    address: maybeText,
    phone: maybeText,
    email: maybeText,
  }),
  medications: z.looseObject({
    ...common,
    name: maybeText,
    dosage: maybeText,
    frequency: maybeText,
    status: maybeText,
    startDate: maybeText,
    endDate: maybeText,
    prescriber: maybeText,
    reason: maybeText,
  }),
  conditions: z.looseObject({
    ...common,
    name: maybeText,
    status: maybeText,
    verificationStatus: maybeText,
    severity: maybeText,
    onsetDate: maybeText,
    recordedDate: maybeText,
  }),
  labs: observation,
  vitals: observation,
  allergies: z.looseObject({
    ...common,
    substance: maybeText,
    reaction: maybeText,
    severity: maybeText,
    status: maybeText,
    verificationStatus: maybeText,
    recordedDate: maybeText,
  }),
  immunizations: z.looseObject({
    ...common,
    name: maybeText,
    code: maybeText,
    status: maybeText,
    date: maybeText,
    manufacturer: maybeText,
    lotNumber: maybeText,
  }),
  encounters: z.looseObject({
    ...common,
    type: maybeText,
    status: maybeText,
    class: maybeText,
    startDate: maybeText,
    endDate: maybeText,
    location: maybeText,
    provider: maybeText,
    reason: maybeText,
  }),
  documents: z.looseObject({
    ...common,
    type: maybeText,
    status: maybeText,
    documentStatus: maybeText,
    description: maybeText,
    createdDate: maybeText,
    indexedDate: maybeText,
    contentType: maybeText,
  }),
  claims: z.looseObject({
    ...common,
    status: maybeText,
    outcome: maybeText,
    claimType: maybeText,
    providerName: maybeText,
  }),
};
