import { assertOption } from "@hooks/core/provider";
import type { VirtualClock } from "@hooks/core/testing";
import type { FeedId } from "../changes";
import type { FinchnodeKnownEvent } from "../events";
import type { Category, FinchnodeRecord, RecordOf } from "../records";
import { finchnodeEvent } from "./events";
import type { FinchnodeSimulatorOptions } from "./options";
import { blankRecord, CATEGORIES } from "./wire";

/** What a patient agrees to. */
export interface GrantOptions {
  /** Default: a new subject. */
  subject?: string;
  /** Default: all ten. */
  categories?: readonly Category[];
  /** The health system that the consent covers. Default: `"system-a"`. */
  source?: string;
  /** The application's own reference for the patient. */
  externalId?: string;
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

/** Which consents to end. A {@link Grant} names itself. */
export interface ConsentTarget {
  /** Whose. */
  subject: string;
  /** Default: all that are active. */
  receiptId?: string;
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

export type StoredRecord = FinchnodeRecord & { source: string };

export interface Consent extends Grant {
  status: "active" | "revoked" | "expired";
  categories: readonly string[];
  source: string;
  externalId: string | null;
  signedAt: number;
  endedAt?: number;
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

/** The simulator's patients, and what they can do. */
export class World {
  readonly patients: Patient[] = [];
  readonly bySubject = new Map<string, Patient>();
  /** By receipt id, and by session id. */
  readonly consents = new Map<string, Consent>();
  readonly #options: FinchnodeSimulatorOptions;
  readonly #clock: VirtualClock;
  readonly #emit: (event: FinchnodeKnownEvent) => void;
  #serial = 0;

  constructor(
    options: FinchnodeSimulatorOptions,
    clock: VirtualClock,
    emit: (event: FinchnodeKnownEvent) => void,
  ) {
    this.#options = options;
    this.#clock = clock;
    this.#emit = emit;
  }

  grantConsent({
    subject = `u_${this.#nextHex(16)}`,
    categories = CATEGORIES,
    source = "system-a",
    externalId,
  }: GrantOptions = {}): Grant {
    assertOption(
      Array.isArray(categories) && categories.length > 0,
      "`categories` must list at least one category.",
    );
    if (!this.bySubject.has(subject)) {
      const patient: Patient = { subject, consents: [], feeds: new Map(), deletionRequestedAt: -Infinity };
      this.patients.push(patient);
      this.bySubject.set(subject, patient);
    }
    const grant = {
      subject,
      receiptId: `rcpt_${this.#nextHex(12).toUpperCase()}`,
      sessionId: `cs_${this.#nextHex(20)}`,
    };
    const consent: Consent = {
      ...grant,
      status: "active",
      categories: [...categories],
      source,
      externalId: externalId ?? null,
      signedAt: this.#tick(),
    };
    this.#patient(subject).consents.push(consent);
    this.consents.set(grant.receiptId, consent).set(grant.sessionId, consent);
    this.#announceConsent("consent.granted", consent, {
      sessionId: grant.sessionId,
      externalId: consent.externalId,
      categories: [...categories],
      missingCategories: [],
    });
    return grant;
  }

  endConsent({ subject, receiptId }: ConsentTarget, status: "revoked" | "expired"): void {
    const patient = this.#patient(subject);
    assertOption(
      receiptId === undefined || this.consents.get(receiptId)?.subject === subject,
      "`receiptId` is not one of this subject's. Use one that `grantConsent` returned.",
    );
    for (const consent of activeConsents(patient)) {
      if (receiptId !== undefined && consent.receiptId !== receiptId) continue;
      Object.assign(consent, { status, endedAt: this.#tick() });
      if (this.#options.tombstonesOnPartialRevocation) this.#leaveTombstones(patient, consent);
      this.#announceConsent(`consent.${status}`, consent);
    }
  }

  requestDeletion({ subject }: { subject: string }): void {
    const patient = this.#patient(subject);
    if (this.#options.deletionEndsConsent ?? true) this.endConsent({ subject }, "revoked");
    patient.deletionRequestedAt = this.#tick();
    this.#announceConsent("deletion.requested", patient.consents.at(-1) as Consent);
  }

  putRecord<Name extends Category>({ subject, category, record: fields }: RecordInput<Name>): RecordOf<Name> {
    const patient = this.#patient(subject);
    const feed: StoredFeed = patient.feeds.get(category) ?? { slots: [], slotOf: new Map(), log: [] };
    patient.feeds.set(category, feed);
    const id = fields?.id ?? `rec_${this.#nextHex(24)}`;
    const slot = feed.slotOf.get(id) ?? feed.slots.length;
    const covering = patient.consents.findLast((consent) => consent.categories.includes(category));
    const source = fields?.source ?? feed.slots[slot]?.source ?? covering?.source ?? "system-a";
    const record = { ...blankRecord(category, id, source, this.#clock.now()), ...fields, id, source };
    feed.slotOf.set(id, slot);
    feed.slots[slot] = record;
    this.#recordChange(patient, category, "upsert", record);
    return { ...record } as RecordOf<Name>;
  }

  deleteRecord({ subject, category, id }: FeedId & { id: string }): void {
    const patient = this.#patient(subject);
    const feed = patient.feeds.get(category);
    const slot = feed?.slotOf.get(id) ?? -1;
    const record = feed?.slots[slot];
    assertOption(feed && record, "This subject has no record with this `id` in this category.");
    feed.slots[slot] = undefined;
    this.#recordChange(patient, category, "delete", record);
  }

  sharedRecords(): SharedRecord[] {
    return this.patients.flatMap((patient) => {
      const consents = activeConsents(patient).filter(
        ({ signedAt }) => signedAt > patient.deletionRequestedAt,
      );
      return [...patient.feeds].flatMap(([category, feed]) =>
        recordsFrom(feed, sourcesCovering(consents, category)).map((record) => ({
          subject: patient.subject,
          category,
          id: record.id,
          record: { ...record },
        })),
      );
    });
  }

  #patient(subject: string): Patient {
    const patient = this.bySubject.get(subject);
    assertOption(patient, "The simulator does not know this `subject`. Call `grantConsent` first.");
    return patient;
  }

  #nextHex(length: number): string {
    return (++this.#serial).toString(16).padStart(length, "0");
  }

  /** No two acts of consent share an instant, so that their order can be told from their times. */
  #tick(): number {
    this.#clock.advance(1);
    return this.#clock.now();
  }

  #log(feed: StoredFeed | undefined, type: LogEntry["type"], record: StoredRecord): void {
    feed?.log.push({ sequence: ++this.#serial, type, record, at: this.#clock.now() });
  }

  #recordChange(patient: Patient, category: string, type: LogEntry["type"], record: StoredRecord): void {
    this.#log(patient.feeds.get(category), type, record);
    if (sourcesCovering(activeConsents(patient), category).has(record.source)) {
      this.#announce("records.updated", { subject: patient.subject });
    }
  }

  #leaveTombstones(patient: Patient, { categories, source }: Consent): void {
    for (const category of categories) {
      if (sourcesCovering(activeConsents(patient), category).has(source)) continue;
      const feed = patient.feeds.get(category);
      for (const record of recordsFrom(feed, new Set([source]))) this.#log(feed, "tombstone", record);
    }
  }

  #announceConsent(type: FinchnodeKnownEvent["type"], { subject, receiptId }: Consent, more?: object): void {
    this.#announce(type, { subject: this.#options.nullSubjects ? null : subject, receiptId, ...more });
  }

  #announce(type: FinchnodeKnownEvent["type"], data: FinchnodeKnownEvent["data"]): void {
    this.#emit(finchnodeEvent(type, { createdAt: new Date(this.#clock.now()).toISOString(), data }));
  }
}
