import { assertOption, nonBlank, refuseUnknownOptions } from "@hooks/core/provider";
import type { VirtualClock } from "@hooks/core/testing";
import type { FeedId } from "../changes";
import type { FinchnodeKnownEvent } from "../events";
import type { Category, RecordOf } from "../records";
import { finchnodeEvent } from "./events";
import type { ConsentTarget, Grant, GrantOptions, RecordInput, SharedRecord, SyncOutcome } from "./inputs";
import type { FinchnodeSimulatorOptions } from "./options";
import {
  activeConsents,
  type Consent,
  type LogEntry,
  missingCategories,
  type Patient,
  recordsFrom,
  type Session,
  type SessionRequest,
  type StoredFeed,
  type StoredRecord,
  sessionStatus,
  sourcesCovering,
} from "./state";
import { blankRecord, CATEGORIES } from "./wire";

/** Made up: FinchNode does not say how long a patient has. */
const SESSION_LIFETIME_MS = 3_600_000;

const CHOICE_OPTIONS = { subject: true, categories: true, source: true, syncing: true } as const;
/** A {@link Grant} can be spread into the input of a method that needs only its `subject`. */
const GRANT_FIELDS = { subject: true, receiptId: true, sessionId: true } as const;

/** The simulator's patients, and what they can do. */
export class World {
  readonly patients: Patient[] = [];
  readonly bySubject = new Map<string, Patient>();
  /** By receipt id. */
  readonly consents = new Map<string, Consent>();
  readonly sessions = new Map<string, Session>();
  /** The request and the session of each `Idempotency-Key`. */
  readonly idempotencyKeys = new Map<string, { request: string; session: Session }>();
  /** The application's allowlist: the ten, and any other that a consent has named. */
  readonly categories = new Set(CATEGORIES);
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

  openSession(request: SessionRequest): Session {
    const createdAt = this.#clock.now();
    const session: Session = {
      ...request,
      id: `cs_${(this.sessions.size + 1).toString(16).padStart(20, "0")}`,
      categories: request.categories ?? CATEGORIES,
      createdAt,
      expiresAt: createdAt + SESSION_LIFETIME_MS,
      canceled: false,
    };
    this.sessions.set(session.id, session);
    return session;
  }

  grantConsent(options: GrantOptions = {}): Grant {
    refuseUnknownOptions("grantConsent", options, { ...CHOICE_OPTIONS, externalId: true });
    const { externalId, categories } = options;
    return this.#consent(this.openSession({ externalId, categories }), options);
  }

  completeSession(sessionId: string, options: Omit<GrantOptions, "externalId"> = {}): Grant {
    refuseUnknownOptions("completeSession", options, CHOICE_OPTIONS);
    const session = this.sessions.get(sessionId);
    assertOption(
      session,
      "The simulator has no session with that id. Use one from a client's `createSession`.",
    );
    const status = sessionStatus(session, this.#clock.now());
    assertOption(status === "pending", `That session is ${status}; it must be pending.`);
    assertOption(
      (options.categories ?? []).every((category) => session.categories.includes(category)),
      "`categories` must be among those that the session asks for.",
    );
    return this.#consent(session, options);
  }

  finishSync(outcome: SyncOutcome): void {
    refuseUnknownOptions<SyncOutcome & Partial<Grant>>("finishSync", outcome, {
      ...GRANT_FIELDS,
      missingCategories: true,
    });
    const { subject, missingCategories: named = [] } = outcome;
    const consents = this.#active(outcome);
    assertOption(consents.length > 0, "Only an active consent's source is read.");
    assertOption(
      Array.isArray(named) && named.every((category) => sourcesCovering(consents, category).size > 0),
      "`missingCategories` must list categories that the consent covers.",
    );
    for (const consent of consents) {
      const missing = consent.categories.filter((category) => named.includes(category));
      const shortfall = missing.length === consent.categories.length ? "failed" : "partial";
      const status = missing.length === 0 ? "complete" : shortfall;
      consent.sync = { status, missing, endedAt: this.#tick() };
      this.#announce(status === "complete" ? "sync.completed" : `sync.${status}`, { subject });
    }
  }

  endConsent(target: ConsentTarget, status: "revoked" | "expired"): void {
    const patient = this.#patient(target.subject);
    for (const consent of this.#active(target)) {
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

  putRecord<Name extends Category>(input: RecordInput<Name>): RecordOf<Name> {
    refuseUnknownOptions<RecordInput<Name> & Partial<Grant>>("putRecord", input, {
      ...GRANT_FIELDS,
      category: true,
      record: true,
    });
    const { subject, category, record: fields } = input;
    const patient = this.#patient(subject);
    const feed: StoredFeed = patient.feeds.get(nonBlank("category", category)) ?? {
      slots: [],
      slotOf: new Map(),
      log: [],
    };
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

  #consent(session: Session, choices: GrantOptions): Grant {
    const {
      subject = `u_${this.#nextHex(16)}`,
      categories = session.categories,
      source = "system-a",
    } = choices;
    assertOption(
      Array.isArray(categories) && categories.length > 0,
      "`categories` must list at least one category.",
    );
    if (!this.bySubject.has(subject)) {
      const patient: Patient = { subject, consents: [], feeds: new Map(), deletionRequestedAt: -Infinity };
      this.patients.push(patient);
      this.bySubject.set(subject, patient);
    }
    const grant = { subject, receiptId: `rcpt_${this.#nextHex(12).toUpperCase()}`, sessionId: session.id };
    const signedAt = this.#tick();
    const consent: Consent = {
      ...grant,
      status: "active",
      categories: [...categories],
      source,
      session,
      signedAt,
      sync: choices.syncing ? undefined : { status: "complete", missing: [], endedAt: signedAt },
    };
    const patient = this.#patient(subject);
    patient.consents.push(consent);
    session.consent = consent;
    this.consents.set(grant.receiptId, consent);
    for (const category of categories) this.categories.add(category);
    this.#announceConsent("consent.granted", consent, {
      sessionId: session.id,
      externalId: session.externalId ?? null,
      categories: [...categories],
      missingCategories: [...missingCategories(patient, consent)],
    });
    return grant;
  }

  #active({ subject, receiptId }: ConsentTarget): Consent[] {
    const active = activeConsents(this.#patient(subject));
    if (receiptId === undefined) return active;
    assertOption(
      this.consents.get(receiptId)?.subject === subject,
      "`receiptId` is not one of this subject's. Use one that `grantConsent` returned.",
    );
    return active.filter((consent) => consent.receiptId === receiptId);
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
