import { assertOption, HooksError, isObject } from "@hooks/core/provider";
import { type Call, getReceipt, getSession, isId, undefinedIfNotFound } from "./endpoints";
import type { ConsentEvent } from "./events";
import type { ConsentReceipt } from "./resources";
import { getSnapshot } from "./snapshot";

/** What FinchNode says now about a consent event. */
export interface ConsentCheck {
  /**
   * Whether the consent is still granted, or still ended, as the event says. It speaks of that one
   * consent: the subject may hold others. `undefined` if FinchNode's answers do not settle it.
   */
  stillTrue: boolean | undefined;
  /** Whom the event concerns, also when its own `subject` is `null`. */
  subject: string;
  /** The event's receipt, if it names one that FinchNode knows. */
  receipt: ConsentReceipt | undefined;
}

/** What an event says, read so that it also works on one whose shape is unrecognized. */
export interface Notice {
  type: string;
  createdAt?: string;
  subject?: string;
  receiptId?: string;
  sessionId?: string;
}

export function noticeOf(event: object): Notice {
  const outer = event as Record<string, unknown>;
  const body = outer.type === "unrecognized" && isObject(outer.payload) ? outer.payload : outer;
  const data = isObject(body.data) ? body.data : {};
  const [type = "", createdAt, subject, receiptId, sessionId] = [
    body.type,
    body.createdAt,
    data.subject,
    data.receiptId,
    data.sessionId,
  ].map((value) => (isId(value) ? value : undefined));
  return { type, createdAt, subject, receiptId, sessionId };
}

export async function findReceipt(call: Call, { receiptId }: Notice): Promise<ConsentReceipt | undefined> {
  return receiptId === undefined ? undefined : getReceipt(call, receiptId).catch(undefinedIfNotFound);
}

async function sessionSubject(call: Call, { sessionId }: Notice): Promise<string | undefined> {
  if (sessionId === undefined) return undefined;
  return (await getSession(call, sessionId).catch(undefinedIfNotFound))?.subject ?? undefined;
}

/** Makes no request if the event names its subject. */
export async function findSubject(call: Call, notice: Notice): Promise<string | undefined> {
  return notice.subject ?? (await findReceipt(call, notice))?.subject ?? sessionSubject(call, notice);
}

export function subjectUnknown(): HooksError {
  return new HooksError(
    "subject_unknown",
    "The event has no subject, and names no receipt or session that this API key can read. " +
      "Check that the key is of the event's application and environment; if it is, ask FinchNode whom the event concerns.",
  );
}

export async function checkConsent(call: Call, event: ConsentEvent): Promise<ConsentCheck> {
  const notice = noticeOf(Object(event));
  const isGrant = notice.type === "consent.granted";
  assertOption(
    isGrant || notice.type === "consent.revoked" || notice.type === "consent.expired",
    "`checkConsent` takes a `consent.granted`, `consent.revoked` or `consent.expired` event.",
  );
  const receipt = await findReceipt(call, notice);
  const subject = notice.subject ?? receipt?.subject ?? (await sessionSubject(call, notice));
  if (subject === undefined) throw subjectUnknown();
  if (receipt?.status === "active") return { stillTrue: isGrant, subject, receipt };
  if (receipt?.status === "revoked" || receipt?.status === "expired")
    return { stillTrue: !isGrant, subject, receipt };

  const snapshot = await getSnapshot(call, subject);
  if (!snapshot || snapshot.categories.length + snapshot.receipts.length === 0)
    return { stillTrue: !isGrant, subject, receipt };
  if (notice.receiptId !== undefined)
    return {
      stillTrue: snapshot.receipts.some(({ id }) => id === notice.receiptId) === isGrant,
      subject,
      receipt,
    };
  // Some consent holds, which may be a newer one or another source's.
  return { stillTrue: isGrant ? true : undefined, subject, receipt };
}
