import type { MirrorUpsert } from "@hooks/core";
import type { Category, OtherRecord, RecordsByCategory } from "./records";

/** One subject's records of one category. Each has a change feed of its own. */
export interface FeedId {
  /** The patient's pseudonymous id. */
  subject: string;
  /** The category of records: see {@link RecordsByCategory}. FinchNode may add more. */
  category: string;
}

/** A change's place in its feed. A change that comes from a listing has neither field. */
export interface FeedPosition {
  /** Orders the changes of one feed. It may have gaps. */
  sequence?: number;
  /** When FinchNode recorded the change, in ISO 8601. */
  changedAt?: string;
}

/** A record was added or changed. */
export interface RecordUpsert<Name extends Category, Fields> extends FeedId, FeedPosition {
  /** The field to narrow on. */
  type: "upsert";
  /** Narrow on it to type `record`. */
  category: Name;
  /** The record's id. */
  id: string;
  /** The whole record, as FinchNode sent it. */
  record: Fields;
}

/** A record is gone. */
export interface RecordDelete extends FeedId, FeedPosition {
  /** The field to narrow on. */
  type: "delete";
  /** The record's id. You may never have held it. */
  id: string;
}

/** Drop what you hold for this subject and category. Their listing follows. A mirror gives it only on a feed's first load. */
export interface FeedReset extends FeedId {
  /** The field to narrow on. */
  type: "reset";
}

/** The event behind a change. A mirror gives what it knows: nothing, if it found the change by itself. */
export interface ChangeCause {
  /** The event's id. */
  eventId?: string;
  /** The receipt that the event named. */
  receiptId?: string;
  /** The event's `createdAt`, in ISO 8601. */
  occurredAt?: string;
}

/** Consent no longer covers this subject and category. */
export interface AccessEnded extends FeedId, ChangeCause {
  /** The field to narrow on. */
  type: "access_ended";
}

/** The patient asked for everything about them to be deleted. Only a mirror gives this change. */
export interface DeletionRequested extends ChangeCause {
  /** The field to narrow on. */
  type: "deletion_requested";
  /** The patient's pseudonymous id. */
  subject: string;
}

/** A change to one record. It narrows on `type`, and an upsert on `category` too. */
export type RecordChange =
  | {
      [Name in keyof RecordsByCategory]: RecordUpsert<Name, RecordsByCategory[Name]>;
    }[keyof RecordsByCategory]
  // Plain `string`: with `Category` here, TypeScript would not narrow at all.
  | RecordUpsert<string, OtherRecord>
  | RecordDelete;

/** What `catchUp` yields. */
export type FinchnodeChange = RecordChange | FeedReset | AccessEnded;

/** A record leaves a mirror's copy. */
export interface MirrorDelete extends RecordDelete, ChangeCause {
  /**
   * `deleted`: the change feed says so. `missing`: two listings lacked it. `access_ended`: consent for its source
   * ended, while another source still shares the category. `source_removed`: a group's `remove` asked for it.
   */
  reason: "deleted" | "missing" | "access_ended" | "source_removed";
}

/** What a FinchNode mirror applies. */
export type FinchnodeMirrorChange =
  | (Exclude<RecordChange, RecordDelete> & MirrorUpsert)
  | MirrorDelete
  | FeedReset
  | AccessEnded
  | DeletionRequested;
