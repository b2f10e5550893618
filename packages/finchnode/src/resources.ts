import * as z from "zod";
import { maybeText, optionalText, optionalTexts, text, textOrNull, texts } from "./fields";
import type { Category } from "./records";

/** A health system that a subject's records come from. */
export interface RecordSource {
  /** The system's id, as in a record's `source`. */
  system: string | null;
  /** The organization's name. */
  organization: string | null;
}

/** A subject with an active consent. */
export interface FinchnodeUser {
  /** The subject: a pseudonymous id that is stable within one application. */
  id: string;
  /** The categories that are shared. */
  categories: Category[];
  /** Where the records come from. */
  sources: RecordSource[];
  /** When the subject consented. */
  consentedAt: string | null;
}

/** One consent, with its current status. A subject can hold several. */
export interface ConsentReceipt {
  /** The receipt's id. */
  id: string;
  /** Who consented. */
  subject: string;
  /** Whether the consent holds now. */
  status: "active" | "revoked" | "expired" | (string & {});
  /** The categories that it covers. */
  categories: Category[];
  /** When it was signed. */
  signedAt: string;
  /** The system that it covers. */
  source?: string | null;
  /** That system's organization. */
  organization?: string | null;
  /** The purpose that the patient agreed to. */
  purpose?: string;
  /** The categories that the application asked for. */
  requestedCategories?: Category[];
  /** The scopes that the source granted. */
  grantedScopes?: string[];
  /** Whether the source is read once or kept in step. */
  syncMode?: "one-time" | "continuous" | (string & {});
  /** How far FinchNode has got with reading the source. */
  syncStatus?: SyncStatus | null;
  /** How fresh the records are. */
  dataAsOf?: string | null;
  /** When it runs out. */
  expiresAt?: string | null;
  /** When it was revoked. */
  revokedAt?: string | null;
  /** The version of the terms that were signed. */
  policyVersion?: string;
}

/** An active consent, as a subject's snapshot lists it. The client's `receipt` gives the rest. */
export interface SubjectReceipt {
  /** The receipt's id. */
  id: string;
  /** The categories that it covers. */
  categories: Category[];
  /** The system that it covers. */
  source?: string | null;
  /** When it runs out. */
  expiresAt?: string | null;
}

/** How far FinchNode has got with reading a source. */
export type SyncStatus =
  | "not_started"
  | "queued"
  | "syncing"
  | "complete"
  | "partial"
  | "failed"
  | "reauthorization_required"
  | (string & {});

/** A patient's way through Hosted Connect. It links a subject to your own user. */
export interface ConnectSession {
  /** The session's id. */
  id: string;
  /** Where the patient has got to. */
  status:
    | "pending"
    | "collect-consented"
    | "system-selected"
    | "completed"
    | "abandoned"
    | "canceled"
    | "expired"
    | "failed"
    | (string & {});
  /** The subject, once the session is completed. */
  subject: string | null;
  /** Your own reference, given when the session was created. */
  externalId?: string | null;
  /** The categories that were asked for. */
  categories?: Category[];
  /** Whether the source is read once or kept in step. */
  syncMode?: "one-time" | "continuous" | (string & {});
  /** How long the consent lasts. */
  durationDays?: number;
  /** Where the patient goes afterwards. */
  returnUrl?: string | null;
  /** The organization that the patient chose. */
  organization?: string | null;
  /** The environment of the key that created it. */
  environment?: "sandbox" | "production" | (string & {});
  /** When it was created. */
  createdAt?: string;
  /** When it can no longer be completed. */
  expiresAt?: string;
  /** When it was completed. */
  completedAt?: string | null;
  /** The reading of the patient's source. */
  sync?: {
    /** How far it has got. */
    status?: SyncStatus;
    /** The categories that can be read. */
    availableCategories?: Category[];
    /** The categories that the source did not supply. */
    missingCategories?: Category[];
  };
}

/** The schema of a user. */
export const finchnodeUserSchema: z.ZodType<FinchnodeUser> = z.looseObject({
  id: text,
  categories: texts,
  sources: z.array(z.looseObject({ system: textOrNull, organization: textOrNull })),
  consentedAt: textOrNull,
});

/** The schema of a receipt. */
export const consentReceiptSchema: z.ZodType<ConsentReceipt> = z.looseObject({
  id: text,
  subject: text,
  status: text,
  categories: texts,
  signedAt: text,
  source: maybeText,
  organization: maybeText,
  purpose: optionalText,
  requestedCategories: optionalTexts,
  grantedScopes: optionalTexts,
  syncMode: optionalText,
  syncStatus: maybeText,
  dataAsOf: maybeText,
  expiresAt: maybeText,
  revokedAt: maybeText,
  policyVersion: optionalText,
});

/** The schema of a Connect session. */
export const connectSessionSchema: z.ZodType<ConnectSession> = z.looseObject({
  id: text,
  status: text,
  subject: textOrNull,
  externalId: maybeText,
  categories: optionalTexts,
  syncMode: optionalText,
  durationDays: z.number().optional(),
  returnUrl: maybeText,
  organization: maybeText,
  environment: optionalText,
  createdAt: optionalText,
  expiresAt: optionalText,
  completedAt: maybeText,
  sync: z
    .looseObject({
      status: optionalText,
      availableCategories: optionalTexts,
      missingCategories: optionalTexts,
    })
    .optional(),
});
