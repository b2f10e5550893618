import type { SavedValue } from "@hooks/core/provider";
import { subjectKey } from "../catch-up/position";
import {
  consentKnownAt,
  earliest,
  type FeedState,
  LAST_LIST_KEY,
  type LastList,
  LISTED_KEY,
  type Listed,
  listedKey,
  type Run,
  type Steps,
  selectionText,
  TALLY_KEY,
  type Visit,
} from "./state";

const WRITES_PER_STEP = 1000;

/**
 * Works out up to when the copy is right: the oldest of the times of the user list, the subjects and the feeds.
 * It also gives an entry to each subject that has feeds and none, so that the search can miss that subject.
 */
export async function* tally(run: Run): Steps {
  const { state, selection } = run;
  const last = await state.get<LastList>(LAST_LIST_KEY);
  const listed = new Map<string, Listed>();
  for await (const [[, subject = ""], entry] of state.list<Listed>(LISTED_KEY)) listed.set(subject, entry);
  const visits = new Map<string, Visit>();
  const found = new Map<string, SavedValue>();
  let checkedAt = last?.selection === selectionText(selection) ? last.startedAt : undefined;
  let readAt = checkedAt;
  let listedAt = checkedAt;

  // Visits are read before feeds: one that moves its time on has marked the feeds that it found wanting.
  for await (const [[, subject = "", kind, category = ""], value] of state.list(subjectKey())) {
    if (kind === "consent") visits.set(subject, value as Visit);
    if (kind !== "feed") continue;
    const feed = value as FeedState;
    if (!listed.has(subject) && !visits.has(subject)) {
      const entry: Listed = { consent: feed.consent ?? null, carriedOver: feed.cursor !== undefined };
      found.set(subject, [listedKey(subject), entry]);
    }
    if (!selection.has({ subject, category })) continue;
    readAt = earliest(readAt, feed.readAt);
    listedAt = earliest(listedAt, feed.loading ? feed.readAt : feed.listedAt);
  }
  for (const [subject, entry] of listed) {
    if (!selection.has({ subject })) continue;
    checkedAt = earliest(
      checkedAt,
      consentKnownAt(entry, visits.get(subject), selectionText(selection, subject)),
    );
  }

  const completeAt = earliest(checkedAt, readAt);
  const covered = found.size > 0 ? {} : { checkedAt, completeAt, comparedAt: earliest(completeAt, listedAt) };
  const writes = [...found.values()];
  while (writes.length > 0) yield { changes: [], save: writes.splice(0, WRITES_PER_STEP) };
  yield { changes: [], save: last ? [[TALLY_KEY, run.now()]] : [], covered };
}
