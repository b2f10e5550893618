import type { FeedId } from "../changes";
import type { Category, FinchnodeRecord, RecordOf } from "../records";

/** What a patient agrees to. */
export interface GrantOptions {
  /** Default: a new subject. */
  subject?: string;
  /** Default: all ten. */
  categories?: readonly Category[];
  /** The health system that the consent covers. Default: `"system-a"`. */
  source?: string;
  /** The application's own reference for the patient. Default: none. */
  externalId?: string;
  /** The history is still to come: `meta` says so, whatever `putRecord` adds, until `finishSync`. Default: `false`. */
  syncing?: boolean;
}

/** The ids of a new consent. */
export interface Grant {
  /** Who consented. */
  subject: string;
  /** The consent's receipt. */
  receiptId: string;
  /** The Connect session in which it was given. */
  sessionId: string;
}

/** Which consents are meant. A {@link Grant} names itself. */
export interface ConsentTarget {
  /** Whose. */
  subject: string;
  /** Default: all that are active. */
  receiptId?: string;
}

/** How FinchNode's reading of a patient's source ended. */
export interface SyncOutcome extends ConsentTarget {
  /** The categories that the source did not supply. Default: none. */
  missingCategories?: readonly Category[];
}

/** A record to add or replace. */
export interface RecordInput<Name extends Category> extends FeedId {
  /** The category, which types `record`. */
  category: Name;
  /** Its fields. With no `id` it is new; with no `source` it keeps its own, or takes the latest consent's. */
  record?: Partial<RecordOf<Name>>;
}

/** A record that the application may hold. */
export interface SharedRecord extends FeedId {
  /** The record's id. */
  id: string;
  /** The record, as the API sends it. */
  record: FinchnodeRecord;
}
