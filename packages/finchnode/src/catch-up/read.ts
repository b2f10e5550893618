import { type SavedState, type Step, tookTooLong } from "@hooks/core/provider";
import type { FinchnodeChange } from "../changes";
import { type Call, getAllowedCategories, isUser, unreadable, userPages } from "../endpoints";
import { getSnapshot, type Snapshot } from "../snapshot";
import { type FeedFailure, failureOf, feedsFailed, isFeedError } from "./failures";
import { type Findings, readFeed } from "./feed";
import { interleave } from "./interleave";
import { type ListedUser, listedUserOf, receiptsFor, savedFeeds } from "./position";
import type { Selection } from "./selection";

interface Run extends Call {
  state: SavedState;
  selection: Selection;
}

interface Subject {
  subject: string;
  held: string[];
  user?: ListedUser;
}

/** One feed to read, or one subject whose snapshot must be read first. */
type Job = { subject: string; category: string; findings: Findings } | (Subject & { category?: undefined });

/** After this many failures in a row, check that the API is up before trying thousands more. */
const FAILURES_BEFORE_PROBE = 20;

/** A subject can be missing from the user list by accident, so what was read before is always asked at its feed. */
async function findSubjects(run: Run, failures: FeedFailure[]): Promise<Subject[]> {
  const { selection } = run;
  const subjects = new Map<string, Subject>();
  const subjectOf = (subject: string): Subject => {
    if (!subjects.has(subject)) subjects.set(subject, { subject, held: [] });
    return subjects.get(subject) as Subject;
  };
  for (const subject of selection.subjects ?? []) subjectOf(subject);
  for (const feed of await savedFeeds(run.state, selection.subjects)) {
    if (selection.has(feed)) subjectOf(feed.subject).held.push(feed.category);
  }
  const sought = selection.subjects && new Set(selection.subjects);
  for await (const page of userPages(run)) {
    for (const user of page.data) {
      if (!isUser(user)) failures[0] = failureOf({}, unreadable("a user with no `id`"));
      else if (sought?.delete(user.id) !== false) subjectOf(user.id).user = listedUserOf(user);
    }
    if (sought?.size === 0) break;
  }
  return [...subjects.values()];
}

function feedJobs(
  { selection }: Run,
  { subject, held, user }: Subject,
  shared: string[],
  { snapshot, snapshotError }: { snapshot?: Snapshot | undefined; snapshotError?: unknown } = {},
): Job[] {
  return [...new Set([...held, ...shared])]
    .filter((category) => selection.has({ subject, category }))
    .map((category) => ({
      subject,
      category,
      findings: {
        terms: { consent: user?.consent, receipts: snapshot && receiptsFor(snapshot, category) },
        snapshotError,
      },
    }));
}

/** A snapshot has no pages, so that of a large chart may never come. The user list and the feeds must then do. */
async function jobsFromSnapshot(run: Run, each: Subject): Promise<Job[]> {
  const listed = each.user?.categories;
  const only = run.selection.among(listed);
  try {
    const snapshot = only?.length === 0 ? undefined : await getSnapshot(run, each.subject, only);
    return feedJobs(run, each, snapshot?.categories ?? [], { snapshot });
  } catch (error) {
    if (!tookTooLong(error) || !listed) throw error;
    return feedJobs(run, each, listed, { snapshotError: error });
  }
}

/** Reads every selected feed once. */
export async function* readAll(run: Run): AsyncGenerator<Step<FinchnodeChange>> {
  const { selection, signal } = run;
  if (selection.isEmpty) return;
  await selection.refuseUnknownCategories(run);
  const listFailures: FeedFailure[] = [];
  const failures: FeedFailure[] = [];
  const jobs = (await findSubjects(run, listFailures)).flatMap((each): Job[] => {
    const { held, user } = each;
    const feeds = feedJobs(run, each, user?.categories ?? []);
    // Only a snapshot shows that one of several receipts has ended.
    const needsSnapshot = user
      ? !user.categories || (user.severalSources && feeds.length > 0)
      : held.length === 0;
    return needsSnapshot ? [each] : feeds;
  });

  async function* start(job: Job, own: AbortSignal): AsyncGenerator<Step<FinchnodeChange>> {
    const call = { ...run, signal: own };
    const { subject, category } = job;
    if (category !== undefined) return yield* readFeed(call, run.state, { subject, category }, job.findings);
    jobs.push(...(await jobsFromSnapshot(call, job)));
  }

  let failuresInARow = 0;
  for await (const outcome of interleave(jobs, start, { concurrency: selection.concurrency, signal })) {
    if ("value" in outcome) {
      failuresInARow = 0;
      yield outcome.value;
      continue;
    }
    signal?.throwIfAborted();
    if (!isFeedError(outcome.error)) throw outcome.error;
    failures.push(failureOf(outcome.task, outcome.error));
    if (outcome.error.status !== 404 && ++failuresInARow % FAILURES_BEFORE_PROBE === 0)
      await getAllowedCategories(run);
  }
  if (failures.length + listFailures.length > 0) throw feedsFailed([...failures, ...listFailures]);
}
