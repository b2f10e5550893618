import type { Coverage, SavedValue } from "@hooks/core/provider";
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
  PACE_KEY,
  type Pace,
  type Run,
  type Steps,
  selectionText,
  TALLY_KEY,
  type Visit,
} from "./state";

const WRITES_PER_STEP = 1000;
/** A tally reads every feed's state, so a large source has one less often. */
export const TALLY_MS_PER_FEED = 20;

/** The copy's times, moved on by as much as the rate limit explains, and no further than to the next tally. */
async function onPaceAt(
  run: Run,
  { checkedAt, completeAt }: Coverage,
  feedCounts: number[],
): Promise<number | undefined> {
  const pace = await run.state.get<Pace>(PACE_KEY);
  if (checkedAt === undefined || completeAt === undefined || typeof pace !== "number") return completeAt;
  // Twice what the visits alone would take, for the user list and the changes that they find.
  const roundMs = (2 * run.intervalMs * feedCounts.length * (1 + pace)) / run.checkRequests();
  const mostFeeds = feedCounts.reduce((most, count) => Math.max(most, count), 0);
  const untilNextMs = TALLY_MS_PER_FEED * feedCounts.reduce((sum, count) => sum + count, 0);
  const everyFeedMs = roundMs * Math.ceil(mostFeeds / pace);
  return Math.min(checkedAt + roundMs, completeAt + everyFeedMs, run.now()) + untilNextMs;
}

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
  const feedCounts = new Map<string, number>();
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
    feedCounts.set(subject, (feedCounts.get(subject) ?? 0) + 1);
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
  const covered: Coverage =
    found.size > 0 ? {} : { checkedAt, completeAt, comparedAt: earliest(completeAt, listedAt) };
  covered.onPaceAt = await onPaceAt(run, covered, [...feedCounts.values()]);
  const writes = [...found.values()];
  while (writes.length > 0) yield { changes: [], save: writes.splice(0, WRITES_PER_STEP) };
  yield { changes: [], save: last ? [[TALLY_KEY, run.now()]] : [], covered };
}
