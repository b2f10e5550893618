import type { FeedId, FinchnodeChange, RecordChange } from "../changes";
import {
  changeCursorOf,
  changePages,
  hasId,
  isAccessEnded,
  isCursorRejected,
  recordPages,
  unreadable,
  upsertOf,
} from "../endpoints";
import type { Job, JobStep } from "./agenda";
import { withheldSources } from "./deletion";
import { feedKey, type Run } from "./run";

/** What is saved for a feed. That it exists at all means that the caller may hold records. */
interface Position {
  /** Where the change feed goes on. Without one, the feed must be listed. */
  cursor?: string;
  /** What the user list said of the subject before the last listing. */
  consent?: string;
  /** The sources that the last listing left out, after a deletion request. */
  withheld?: string[];
  /**
   * A record came from a source that `consent` does not name. Had that source been granted and revoked
   * between two user lists, nothing else would show it, so `"new"` calls for one more listing.
   */
  strays?: "new" | "checked";
}

type FeedJob = Job & FeedId;

function canFollow(saved: Position, job: FeedJob, withheld: string[]): boolean {
  if (saved.cursor === undefined || job.relist || String(saved.withheld ?? []) !== String(withheld))
    return false;
  return job.consent === undefined || (job.consent === saved.consent && saved.strays !== "new");
}

function sourceOf(change: RecordChange): string | undefined {
  return change.type === "upsert" && typeof change.record.source === "string"
    ? change.record.source
    : undefined;
}

function hasStrays(changes: RecordChange[], consent: string | undefined): boolean {
  const named = (source: string | undefined): boolean =>
    source === undefined || consent?.includes(JSON.stringify(source)) !== false;
  return ![...new Set(changes.map(sourceOf))].every(named);
}

function without(withheld: string[], changes: RecordChange[]): RecordChange[] {
  return withheld.length === 0
    ? changes
    : changes.filter((change) => !withheld.includes(sourceOf(change) ?? ""));
}

/** Replaces all that the caller holds for a feed. */
function* replace(
  run: Run,
  feed: FeedId,
  changes: FinchnodeChange[],
  position: Position | null,
): Generator<JobStep> {
  // Outside a mirror the caller can stop halfway. The next run must then know the feed, and list it again.
  if (!run.mirrored) yield { changes: [], save: [[feedKey(feed), {}]] };
  yield { changes, save: [[feedKey(feed), position]], next: [] };
}

/** Reads the change feed to its end. Returns `false` if only a listing can tell what is there. */
async function* follow(run: Run, feed: FeedId, saved: Position): AsyncGenerator<JobStep, boolean> {
  let { strays } = saved;
  try {
    for await (const { changes, cursor, hasMore } of changePages(run, feed, saved.cursor)) {
      if (changes === undefined) return false;
      if (hasStrays(changes, saved.consent)) strays ??= "new";
      yield {
        changes: without(saved.withheld ?? [], changes),
        save: [[feedKey(feed), { ...saved, cursor, strays }]],
        next: hasMore ? undefined : [],
      };
    }
    return true;
  } catch (error) {
    if (isCursorRejected(error)) return false;
    throw error;
  }
}

async function* list(
  run: Run,
  job: FeedJob,
  saved: Position | undefined,
  withheld: string[],
): AsyncGenerator<JobStep> {
  const { subject, category, consent } = job;
  const byId = new Map<string, RecordChange>();
  let start: { cursor: string | undefined } | undefined;
  let complete = true;
  for await (const page of recordPages(run, job)) {
    // The first page's cursor, so that changes made during the listing are not skipped.
    start ??= { cursor: changeCursorOf(page) };
    for (const record of page.data) {
      if (hasId(record)) byId.set(record.id, upsertOf(job, record));
      else complete = false;
    }
  }
  const upserts = without(withheld, [...byId.values()]);
  if (!complete) {
    // A reset could drop the record that has lost its id, so the others are passed on without one.
    yield { changes: [], save: [[feedKey(job), {}]] };
    yield { changes: upserts };
    throw unreadable("a record with no `id`");
  }
  const position: Position = { ...start, consent };
  if (withheld.length > 0) position.withheld = withheld;
  if (hasStrays(upserts, consent))
    position.strays = saved?.strays && saved.consent === consent ? "checked" : "new";
  yield* replace(run, job, [{ type: "reset", subject, category }, ...upserts], position);
}

/** Brings one feed up to date: from its cursor if that can be trusted, and otherwise by a full listing. */
export async function* readFeed(run: Run, job: FeedJob): AsyncGenerator<JobStep> {
  const { subject, category } = job;
  const saved = await run.state.get<Position>(feedKey(job));
  const withheld = await withheldSources(run, job);
  if (withheld !== "all") {
    try {
      const followed = saved && canFollow(saved, job, withheld) && (yield* follow(run, job, saved));
      if (!followed) yield* list(run, job, saved, withheld);
      return;
    } catch (error) {
      if (!isAccessEnded(error)) throw error;
    }
  }
  if (saved) yield* replace(run, job, [{ type: "access_ended", subject, category }], null);
  else yield { changes: [], next: [] };
}
