import type { ErrorSummary } from "../errors/redact";
import type { InboxStatus } from "../inbox/held-events";
import type { MirrorGroupStatus } from "../mirror/group/types";
import type { MirrorStatus } from "../mirror/types";
import type { EventIdentity, Fact, MirrorIdentity } from "./facts";

/** An event that some work is for. */
export interface WorkEvent extends EventIdentity {
  /** One of the provider's event types, or `unrecognized`. */
  eventType: string;
  /** In an inbox's handler, which attempt this is, from 1. */
  attempt?: number;
  /** In an inbox's handler, what was passed to `run` when the event was stored, by whichever process. */
  trace?: string | undefined;
}

/** An inbox stores a verified delivery, or a handler is called. */
export interface EventWork {
  /** `handle` is a receiver's handler, and `work` an inbox's. */
  type: "enqueue" | "handle" | "work";
  /** The endpoint's name. */
  name: string;
  /** One event, or a batch. */
  events: readonly WorkEvent[];
}

/** A client calls a provider's API, with all of its tries and waits. */
export interface RequestWork {
  /** Tells the kinds of work apart. */
  type: "request";
  /** The provider's name. */
  name: string;
  /** The HTTP method. */
  method: string;
  /** The API's origin. */
  origin: string;
}

/** A mirror makes one read, and writes what it finds. */
export interface MirrorWork extends MirrorIdentity {
  /** Tells the kinds of work apart. */
  type: "mirror";
}

/** Something that takes time, which an observer can wrap. */
export type Work = EventWork | MirrorWork | RequestWork;

/** Something that an observer can ask for its status. */
export interface WatchedAs<Type, Status> {
  /** What it is. */
  type: Type;
  /** Its name. */
  name: string;
  /** Reads the store. Unlike a fact, a mirror's status can name subjects. */
  status(): Promise<Status>;
}

/** An inbox, a mirror or a group. A group's status lists up to 1,000 members. */
export type Watched =
  WatchedAs<"inbox", InboxStatus> | WatchedAs<"mirror", MirrorStatus> | WatchedAs<"group", MirrorGroupStatus>;

/**
 * Hears what endpoints, mirrors and clients do, for logs, audit trails, metrics and traces. Nothing waits for an
 * observer. If it throws or rejects, that is logged and the work goes on.
 *
 * @example
 * ```ts
 * import type { Observer } from "@hooks/core";
 *
 * export const observer: Observer = { onFact: (fact) => console.log(JSON.stringify(fact)) };
 * ```
 */
export interface Observer {
  /** Called with each fact, once it is true. */
  onFact?(fact: Fact): unknown;
  /**
   * Called to start some work, so that it can run inside a span or another context. Call `run` before you await
   * anything, or the work starts without you. `run` never rejects: it resolves when the work has ended, to its
   * failure if it had one. For `enqueue` it takes a `trace` to store with the event, of up to 512 printable ASCII
   * characters with no spaces.
   */
  wrap?(work: Work, run: (trace?: string) => Promise<ErrorSummary | undefined>): unknown;
  /**
   * Called when an inbox, a mirror or a group is made. A function that it returns is called when an inbox is
   * closed, or a mirror has forgotten everything.
   */
  watch?(watched: Watched): unknown;
}

/** An observer, or several. The first wraps the others. */
export type Observers = Observer | readonly Observer[];
