import type { MirrorSource, WebhookEvent } from "@hooks/core";
import { type Api, nonBlank, type RowEffect, refuseUnknownOptions, type Wake } from "@hooks/core/provider";
import { readRound } from "./catch-up/round";
import { FEED_OPTIONS, type FeedOptions, Selection } from "./catch-up/selection";
import { readWakes, type WakeData } from "./catch-up/wakes";
import type { FinchnodeMirrorChange } from "./changes";
import { findSubject, noticeOf, subjectUnknown } from "./consent";
import { identityOf } from "./identity";

/**
 * Pass it to `mirror.notify` to give up a subject that FinchNode answers 404 for. The next pass applies
 * `access_ended` for each of its feeds. If FinchNode lists the subject again, it is loaded again.
 */
export interface ForgetSubject {
  /** No delivery can have this type. */
  type: "forget_subject";
  /** The subject to give up. */
  subject: string;
}

/** What `createMirror` needs to copy FinchNode's records. It ignores other providers' events. */
export type FinchnodeSource = MirrorSource<FinchnodeMirrorChange, WebhookEvent | ForgetSubject>;

function wake(key: string[], data: WakeData): Wake[] {
  return [{ key: [data.kind, ...key], data }];
}

function effectOf(change: FinchnodeMirrorChange): RowEffect {
  if (change.type === "deletion_requested") return { type: "drop", group: [change.subject] };
  const group = [change.subject, change.category];
  switch (change.type) {
    case "upsert":
      return { type: "upsert", row: [...group, change.id], content: JSON.stringify(change.record) };
    case "delete":
      return { type: "delete", row: [...group, change.id] };
    case "reset":
      return { type: "reset", group };
    case "access_ended":
      return { type: "drop", group };
  }
}

export function source(api: Api, options: FeedOptions, now: () => number): FinchnodeSource {
  refuseUnknownOptions("source", options, FEED_OPTIONS);
  const selection = new Selection(options);

  async function wakesFor(event: WebhookEvent | ForgetSubject): Promise<Wake[]> {
    if (event.type === "forget_subject") {
      const subject = nonBlank("subject", (event as ForgetSubject).subject).trim();
      return wake([subject], { kind: "forget", subject });
    }
    const { id: eventId } = event as WebhookEvent;
    const notice = noticeOf(event);
    const { type, receiptId } = notice;
    const isDeletion = type === "deletion.requested";
    const isConsent = type.startsWith("consent.");
    if (!isDeletion && !isConsent && !/^(records|sync)\./.test(type)) return [];

    const subject = await findSubject({ api }, notice);
    if (subject === undefined) {
      if (isDeletion) throw subjectUnknown();
      // Only a comparison is sure to find whose consent changed. Changed records come with the next catch-up.
      return isConsent ? [{ key: ["compare"], compare: true }] : [];
    }
    if (!selection.has({ subject })) return [];
    if (isConsent) {
      return wake([subject, type, receiptId ?? ""], {
        kind: "consent",
        subject,
        eventId,
        notice: { type, receiptId },
      });
    }
    if (!isDeletion) return wake([subject], { kind: "records", subject, eventId });
    // The request was made no later than now, so this errs towards keeping the subject out.
    const requestedAtMs = Date.parse(notice.createdAt ?? "") || now();
    return wake([eventId], { kind: "deletion", subject, eventId, requestedAtMs });
  }

  return {
    identity: () => identityOf(api),
    wakesFor,
    effectOf,
    read(task, { state, signal }) {
      const run = { api, state, signal, selection, now, mirrored: true };
      return task.kind === "events" ? readWakes(run, task.wakes) : readRound(run, task);
    },
  };
}
