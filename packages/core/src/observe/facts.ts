import type { ErrorSummary } from "../errors/redact";
import type { ErrorContext } from "../errors/report";

/** Which event a fact is about. */
export interface EventIdentity {
  /** The event's id. */
  eventId: string;
  /** Its tenant. */
  scope: string | undefined;
}

/** A verified delivery is new and was accepted, or is a copy of one that was. */
export interface DeliveryFact extends EventIdentity {
  /** `received`: an inbox has committed it, or a receiver has claimed it and now calls the handler. */
  type: "received" | "duplicate";
  /** The endpoint's name. */
  name: string;
  /** One of the provider's event types, or `unrecognized`. */
  eventType: string;
}

/** A request was answered with anything but 2xx. */
export interface RefusalFact {
  /** Tells the facts apart. */
  type: "refused";
  /** The endpoint's name. */
  name: string;
  /** The answer's HTTP status. */
  status: number;
  /** The answer's error code. */
  code: string;
  /** The event's id, if it was verified. */
  eventId: string | undefined;
  /** Its tenant, if it was verified. */
  scope: string | undefined;
}

/** An event's completion has been stored. */
export interface HandledFact extends EventIdentity {
  /** Tells the facts apart. */
  type: "handled";
  /** The endpoint's name. */
  name: string;
  /** One of the provider's event types, or `unrecognized`. */
  eventType: string;
  /** In an inbox, which attempt it was, from 1. */
  attempt?: number;
  /** In an inbox, the time since it was stored or last replayed. */
  ageMs?: number;
}

/** An inbox's attempt failed, and what happens next has been stored. */
export interface FailedAttemptFact extends EventIdentity {
  /** `retried`: it will be tried again. `dead`: it is a dead letter. */
  type: "retried" | "dead";
  /** The inbox's name. */
  name: string;
  /** One of the provider's event types, or `unrecognized`. */
  eventType: string;
  /** Which attempt it was, from 1. */
  attempt: number;
  /** The failure. */
  error: ErrorSummary;
  /** With `retried`, the wait before the next attempt. */
  delayMs?: number;
}

/** `replay`, `discard` or `purge` changed an event. */
export interface OperatorFact extends EventIdentity {
  /** Which of them. */
  type: "replayed" | "discarded" | "purged";
  /** The inbox's name. */
  name: string;
}

/** Something was passed to `onError`. With the kind `refused`, `scope` may be a stranger's unverified claim. */
export interface ErrorFact extends ErrorContext {
  /** Tells the facts apart. */
  type: "error";
  /** What may be shown of it. */
  error: ErrorSummary;
}

/** One try of a request to a provider's API was answered or failed. It has no URL, since paths name patients and rows. */
export interface RequestFact {
  /** Tells the facts apart. */
  type: "request";
  /** The provider's name. */
  name: string;
  /** The HTTP method. */
  method: string;
  /** Which try it was, from 1. */
  attempt: number;
  /** The answer's status, or `undefined` if none came. */
  status: number | undefined;
  /** How long it took, its body included. */
  durationMs: number;
}

/** A request to a provider's API has waited. */
export interface WaitFact {
  /** Tells the facts apart. */
  type: "wait";
  /** The provider's name. */
  name: string;
  /** For the provider's rate limit, before another try, or for its turn among a mirror's requests. */
  reason: "rate_limit" | "backoff" | "queued";
  /** How long. */
  durationMs: number;
}

/** Which mirror a fact is about, and for which class of its work. */
export interface MirrorIdentity {
  /** The name of the mirror or group. */
  name: string;
  /** In a group, the member's tenant. */
  scope?: string | undefined;
  /** In a group, the member's `id`. */
  sourceId?: string | undefined;
  /** A deletion request, an ended consent, the search for either, a read after an event, a first load or a check. */
  priority: "deletion" | "revocation" | "search" | "event" | "load" | "check";
}

/** A mirror has committed a step that had changes. */
export interface AppliedFact extends MirrorIdentity {
  /** Tells the facts apart. */
  type: "applied";
  /** Rows added or changed. */
  upserts: number;
  /** Rows deleted one by one. */
  deletes: number;
  /** Changes that delete a whole group of rows, such as a subject's. */
  drops: number;
}

/** A mirror has finished with a deletion request, or with the end of a consent. */
export interface DeletionFact extends MirrorIdentity {
  /** Tells the facts apart. */
  type: "deletion_applied";
  /** The time since the mirror learnt of it. */
  ageMs: number;
}

/** A mirror's read or write failed, and will be tried again. `status()` says what it was about. */
export interface TaskFailureFact extends MirrorIdentity {
  /** Tells the facts apart. */
  type: "task_failed";
  /** Its failures in a row. */
  attempt: number;
  /** The failure. */
  error: ErrorSummary;
}

/** Something that has happened. No fact holds a payload, a secret, a subject or the message of an error. */
export type Fact =
  | DeliveryFact
  | RefusalFact
  | HandledFact
  | FailedAttemptFact
  | OperatorFact
  | AppliedFact
  | DeletionFact
  | TaskFailureFact
  | ErrorFact
  | RequestFact
  | WaitFact;
