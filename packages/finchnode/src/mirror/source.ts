import type { Clock, MirrorSource, WebhookEvent } from "@hooks/core";
import {
  type Api,
  CHECK,
  type Identity,
  type RowEffect,
  refuseUnknownOptions,
  type Task,
} from "@hooks/core/provider";
import { failureOf, feedsFailed, isFeedError } from "../catch-up/failures";
import { sourceOf } from "../catch-up/position";
import { FEED_OPTIONS, type FeedOptions, Selection } from "../catch-up/selection";
import type { FinchnodeMirrorChange } from "../changes";
import { applyDeletion, endAccess } from "./deletion";
import { readFeed } from "./feed";
import { type FeedState, type Run, type Steps, selectionText } from "./state";
import { tally } from "./tally";
import { type DeletionData, type EventData, type FeedData, rulesFor, tasksFor } from "./tasks";
import { underTerms } from "./terms";
import { searchUsers } from "./users";
import { visitSubject } from "./visit";

/**
 * Pass it to `mirror.notify` to give up a subject that FinchNode answers 404 for. The mirror then applies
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

function effectOf(change: FinchnodeMirrorChange): RowEffect {
  if (change.type === "deletion_requested") return { type: "drop", group: [change.subject] };
  const group = [change.subject, change.category];
  switch (change.type) {
    case "upsert":
      return {
        type: "upsert",
        row: [...group, change.id],
        content: JSON.stringify(change.record),
        tag: sourceOf(change),
      };
    case "delete":
      return { type: "delete", row: [...group, change.id] };
    case "reset":
    case "access_ended":
      return { type: "drop", group };
  }
}

async function* read(run: Run, task: Task): Steps {
  const [kind, , subject = "", category = ""] = task.key;
  const { priority, about } = rulesFor(task);
  try {
    switch (kind) {
      case "check":
        return yield* searchUsers(run);
      case "compare":
        return yield { changes: [], tasks: [CHECK] };
      case "tally":
        return yield* tally(run);
      case "deletion":
        return yield* applyDeletion(run, task.data as DeletionData);
      case "forget":
        return yield await endAccess(run, (task.data as EventData).subject);
      case "feed":
        return yield* readFeed(run, { subject, category }, task.data as FeedData, priority);
      default:
        return yield* visitSubject(run, task, priority);
    }
  } catch (error) {
    throw about && isFeedError(error) ? feedsFailed([failureOf(about, error)]) : error;
  }
}

/** Deletion requests outlive a rebuild, and so does which feeds the copy may hold, and from which sources. */
function afterForget([part, , kind]: string[], value: unknown): unknown {
  if (part === "kept") return value;
  if (part !== "subject" || kind !== "feed") return undefined;
  const { formerSources } = underTerms(value as FeedState, {});
  return { loading: "again", formerSources } satisfies FeedState;
}

export function source(
  api: Api,
  identity: Identity,
  options: FeedOptions,
  clock: Clock | undefined,
): FinchnodeSource {
  refuseUnknownOptions("source", options, FEED_OPTIONS);
  const selection = new Selection(options);
  return {
    identity,
    selection: selectionText(selection),
    concurrency: selection.concurrency,
    clock,
    tasksFor: (event) =>
      tasksFor({ api }, event, (subject) => selection.has({ subject }), (clock ?? Date).now()),
    rulesFor,
    effectOf,
    afterForget,
    removalOf: ([subject = "", category = "", id = ""]) => ({
      type: "delete",
      subject,
      category,
      id,
      reason: "source_removed",
    }),
    read: (task, context) => read({ ...context, api, selection }, task),
  };
}
