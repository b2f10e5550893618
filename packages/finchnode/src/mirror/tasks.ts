/* The keys and data of "deletion", "forget", "consent", "records" and "compare" are those of release 0.1.0. */
import type { WebhookEvent } from "@hooks/core";
import { nonBlank, type Priority, type Task, type TaskRules } from "@hooks/core/provider";
import type { ChangeCause, FeedId } from "../changes";
import { findSubject, type Notice, noticeOf, subjectUnknown } from "../consent";
import type { Call } from "../endpoints";
import type { ForgetSubject } from "./source";

/** What an event leaves for its task. */
export interface EventData {
  subject: string;
  eventId?: string;
  notice?: Pick<Notice, "type" | "receiptId" | "createdAt">;
}

export interface DeletionData extends EventData {
  eventId: string;
  requestedAtMs: number;
}

export interface FeedData {
  hint?: string | undefined;
  cause?: ChangeCause | undefined;
}

export const visitTask = (priority: Priority, subject: string): Task => ({
  key: ["visit", priority, subject],
  data: { subject },
});

export const feedTask = (priority: Priority, { subject, category }: FeedId, data: FeedData): Task => ({
  key: ["feed", priority, subject, category],
  data,
});

export const tallyTask = (priority: Priority): Task => ({ key: ["tally", priority] });

export function endsConsent(notice: EventData["notice"]): boolean {
  return notice?.type === "consent.revoked" || notice?.type === "consent.expired";
}

export function isAboutConsent({ notice }: EventData): boolean {
  return notice?.type.startsWith("consent.") === true;
}

export function causeOf({ eventId, notice }: EventData): ChangeCause {
  const { receiptId, createdAt: occurredAt } = notice ?? {};
  return { ...(eventId && { eventId }), ...(receiptId && { receiptId }), ...(occurredAt && { occurredAt }) };
}

export function rulesFor({ key, data }: Task): TaskRules {
  const [kind, named, feedSubject = "", category = ""] = key;
  const { subject = "", notice } = (data ?? {}) as Partial<EventData>;
  const ofSubject = (priority: Priority): TaskRules => ({ priority, rows: [subject], about: { subject } });
  switch (kind) {
    case "deletion":
    case "forget":
      return ofSubject("deletion");
    case "consent":
      return ofSubject(endsConsent(notice) ? "revocation" : "event");
    case "history":
    case "records":
      return ofSubject("event");
    case "visit":
      return ofSubject(named as Priority);
    case "feed":
      return {
        priority: named as Priority,
        rows: [feedSubject, category],
        about: { subject: feedSubject, category },
      };
    case "tally":
      return { priority: named as Priority, last: named !== "search" };
    default:
      return { priority: "search" };
  }
}

/** No event is dropped for being outside the selection, because the copy may hold what an earlier one selected. */
export async function tasksFor(
  call: Call,
  event: WebhookEvent | ForgetSubject,
  isSelected: (subject: string) => boolean,
  now: number,
): Promise<Task[]> {
  if (event.type === "forget_subject") {
    const subject = nonBlank("subject", (event as ForgetSubject).subject).trim();
    return [{ key: ["forget", subject], data: { subject } }];
  }
  const { id: eventId } = event as WebhookEvent;
  const { type, receiptId, createdAt, ...rest } = noticeOf(event);
  const isDeletion = type === "deletion.requested";
  const isConsent = type.startsWith("consent.");
  if (!isDeletion && !isConsent && !/^(records|sync)\./.test(type)) return [];

  const notice = { type, receiptId, createdAt };
  const subject = await findSubject(call, { ...notice, ...rest });
  if (subject === undefined) {
    if (isDeletion) throw subjectUnknown();
    // The user list may show whose consent changed. Changed records come with the rolling check.
    return isConsent ? [{ key: ["compare"] }] : [];
  }
  const data: EventData = { subject, eventId, notice };
  if (isDeletion) {
    // The request was made no later than now, so this errs towards keeping the subject out.
    return [
      { key: ["deletion", eventId], data: { ...data, requestedAtMs: Date.parse(createdAt ?? "") || now } },
    ];
  }
  if (!isSelected(subject) && !endsConsent(notice)) return [];
  if (isConsent) return [{ key: ["consent", subject, type, receiptId ?? ""], data }];
  // Tasks that arrive together are queued in the order of their keys, and the end of a sync must be known first.
  return [{ key: [type.startsWith("sync.") ? "history" : "records", subject], data }];
}
