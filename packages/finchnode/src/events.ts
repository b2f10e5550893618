import type { UnrecognizedEvent } from "@hooks/core";
import * as z from "zod";
import { maybeText, optionalText, optionalTexts, text, textOrNull } from "./fields";
import type { Category } from "./records";

/** What every FinchNode event has. Fields that are not listed are kept. */
export interface EventEnvelope {
  /** The signed id. Deduplicate on it. */
  id: string;
  /** `"event"`. */
  object?: string;
  /** When it happened, in ISO 8601. It may have an offset and microseconds. */
  createdAt: string;
  /** Optional fields whose values had an unexpected type, by dotted path. Set by this package. */
  unreadable?: Record<string, unknown>;
}

/** The data of every event. */
export interface SubjectData {
  /** The patient's pseudonymous id. It can be `null`. */
  subject: string | null;
}

/** The data of an event about one consent. */
export interface ReceiptData extends SubjectData {
  /** The consent's receipt, which also names the subject. Not documented, and seen in one integration only. */
  receiptId?: string | null;
}

/** The data of a grant. Only `subject` is documented; `sessionId` was observed, and the rest seen in one integration only. */
export interface ConsentGrantedData extends ReceiptData {
  /** The Connect session in which the patient agreed. */
  sessionId?: string | null;
  /** Your own reference, as given to that session. */
  externalId?: string | null;
  /** The categories that are shared. */
  categories?: Category[];
  /** Categories that were asked for and are not available. */
  missingCategories?: Category[];
}

/** A patient agreed to share records. */
export interface ConsentGrantedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "consent.granted";
  /** Whom it concerns. */
  data: ConsentGrantedData;
}

/** A patient withdrew one consent. The subject may hold others. */
export interface ConsentRevokedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "consent.revoked";
  /** Whom it concerns. */
  data: ReceiptData;
}

/** One consent ran out. The subject may hold others. */
export interface ConsentExpiredEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "consent.expired";
  /** Whom it concerns. */
  data: ReceiptData;
}

/** A patient asked for their data to be deleted. No endpoint can recover this event. */
export interface DeletionRequestedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "deletion.requested";
  /** Whom it concerns. */
  data: ReceiptData;
}

/** A subject's records changed. The change feeds say how. */
export interface RecordsUpdatedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "records.updated";
  /** Whom it concerns. */
  data: SubjectData;
}

/** FinchNode finished reading from a subject's source. */
export interface SyncCompletedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "sync.completed";
  /** Whom it concerns. */
  data: SubjectData;
}

/** FinchNode could read only part of a subject's source. */
export interface SyncPartialEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "sync.partial";
  /** Whom it concerns. */
  data: SubjectData;
}

/** FinchNode could not read from a subject's source. */
export interface SyncFailedEvent extends EventEnvelope {
  /** The field to narrow on. */
  type: "sync.failed";
  /** Whom it concerns. */
  data: SubjectData;
}

/** An event that grants or ends a consent. */
export type ConsentEvent = ConsentGrantedEvent | ConsentRevokedEvent | ConsentExpiredEvent;

/** An event of one of the eight documented types. */
export type FinchnodeKnownEvent =
  | ConsentEvent
  | DeletionRequestedEvent
  | RecordsUpdatedEvent
  | SyncCompletedEvent
  | SyncPartialEvent
  | SyncFailedEvent;

/** Any signed FinchNode event. It narrows on `type`. */
export type FinchnodeEvent = FinchnodeKnownEvent | UnrecognizedEvent;

const unreadable = z.looseObject({}).optional();
const subjectData = z.looseObject({ subject: textOrNull });
const receiptData = z.looseObject({ subject: textOrNull, receiptId: maybeText });
const consentGrantedData = z.looseObject({
  subject: textOrNull,
  receiptId: maybeText,
  sessionId: maybeText,
  externalId: maybeText,
  categories: optionalTexts,
  missingCategories: optionalTexts,
});

function eventOf<Type extends string, Data>(
  type: Type,
  data: z.ZodType<Data>,
): z.ZodType<EventEnvelope & { type: Type; data: Data }> {
  return z.looseObject({
    id: text,
    object: optionalText,
    type: z.literal(type),
    createdAt: text,
    data,
    unreadable,
  });
}

/** A zod schema for each event type. */
export type FinchnodeEventSchemas = {
  readonly [Event in FinchnodeKnownEvent as Event["type"]]: z.ZodType<Event>;
};

/** The zod schema of each event type. They keep unknown fields and transform nothing. */
export const finchnodeEventSchemas: FinchnodeEventSchemas = Object.freeze({
  "consent.granted": eventOf("consent.granted", consentGrantedData),
  "consent.revoked": eventOf("consent.revoked", receiptData),
  "consent.expired": eventOf("consent.expired", receiptData),
  "deletion.requested": eventOf("deletion.requested", receiptData),
  "records.updated": eventOf("records.updated", subjectData),
  "sync.completed": eventOf("sync.completed", subjectData),
  "sync.partial": eventOf("sync.partial", subjectData),
  "sync.failed": eventOf("sync.failed", subjectData),
});

/** The zod schema of an event of any known type. */
export const finchnodeEventSchema: z.ZodType<FinchnodeKnownEvent> = z.discriminatedUnion(
  "type",
  Object.values(finchnodeEventSchemas) as unknown as [z.ZodObject],
) as z.ZodType as z.ZodType<FinchnodeKnownEvent>;
