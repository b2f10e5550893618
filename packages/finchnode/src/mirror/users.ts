import type { SavedValue, Task } from "@hooks/core/provider";
import { failureOf, feedsFailed } from "../catch-up/failures";
import { type ListedUser, listedUserOf } from "../catch-up/position";
import { isCursorRejected, isUser, unreadable, userPages } from "../endpoints";
import {
  LAST_LIST_KEY,
  type LastList,
  LISTED_KEY,
  type Listed,
  listedKey,
  PACE_KEY,
  type Pace,
  type Run,
  type RunStep,
  type Steps,
  selectionText,
  TALLY_KEY,
  type Visit,
  visitKey,
} from "./state";
import { TALLY_MS_PER_FEED, tally } from "./tally";
import { tallyTask, visitTask } from "./tasks";

/** How far a reading of the user list has got. */
interface Progress extends LastList {
  cursor?: string | undefined;
  pages: number;
  feeds: number;
  /** The pages of the first time through, once the list is being read a second time. */
  firstPages?: number;
  hasNameless?: boolean;
  hasLoads?: boolean;
}

/** The subjects of a page, each with whether it is as it was and so needs only the rolling check. */
type Seen = [subject: string, steady: boolean][];

const PROGRESS_KEY = ["list"];
const PAGES_KEY = ["list-pages"];
/** The most of the checks' share that the user list gets. */
const LIST_SHARE = 0.35;
/** However large the source, every second visit reads a feed unasked, so that each is read in the end. */
const LEAST_PACE = 0.5;
const TASKS_PER_STEP = 1000;

/** One reading of the user list, which finds the consent that began, changed or ended with no event. */
class Search {
  readonly #run: Run;
  readonly #progress: Progress;
  /** Up to this time, the list had the entries that are saved. */
  readonly #since: number | undefined;
  readonly #seen = new Map<string, boolean>();

  constructor(run: Run, progress: Progress, since: number | undefined) {
    this.#run = run;
    this.#progress = progress;
    this.#since = since;
  }

  #note(page: Seen): void {
    for (const [subject, steady] of page) if (!this.#seen.has(subject)) this.#seen.set(subject, steady);
  }

  async *read(): Steps {
    const { state, selection } = this.#run;
    const progress = this.#progress;
    const pageKeys = (): string[][] =>
      Array.from({ length: progress.pages }, (_, page) => [...PAGES_KEY, `${page}`]);
    for (const page of await state.getMany<Seen>(pageKeys())) this.#note(page ?? []);
    const known = new Map<string, Listed>();
    for await (const [[, subject = ""], listed] of state.list<Listed>(LISTED_KEY)) known.set(subject, listed);
    const expected = [...new Set([...known.keys(), ...(selection.subjects ?? [])])];
    const absent = (): string[] => expected.filter((subject) => !this.#seen.has(subject));
    const isDone = (): boolean => selection.subjects !== undefined && absent().length === 0;

    yield* this.#readPages(isDone);
    // One wrong answer must not pass for an empty list, nor cost a request for each subject.
    const wasEmpty =
      !selection.subjects && this.#seen.size === 0 && (known.size > 0 || this.#since === undefined);
    const leavers = absent().filter((subject) => known.get(subject)?.consent);
    if (progress.firstPages === undefined && (leavers.length > progress.pages || wasEmpty)) {
      Object.assign(progress, { firstPages: progress.pages, cursor: undefined });
      yield* this.#readPages(isDone);
    }
    yield* this.#conclude(absent(), known);
  }

  async *#readPages(isDone: () => boolean): Steps {
    const progress = this.#progress;
    const resumedAt = progress.cursor;
    try {
      for await (const page of userPages(this.#run, resumedAt)) {
        const { step, seen } = await this.#compare(page.data);
        this.#note(seen);
        const isLast = !page.hasMore || isDone();
        progress.cursor = isLast ? undefined : (page.nextCursor ?? undefined);
        const pageKey = [...PAGES_KEY, `${progress.pages++}`];
        const saved: SavedValue[] = isLast
          ? [[PACE_KEY, this.#pace()]]
          : [
              [pageKey, seen],
              [PROGRESS_KEY, progress],
            ];
        yield { ...step, save: [...(step.save ?? []), ...saved] };
        if (isLast) return;
      }
    } catch (error) {
      if (resumedAt === undefined || progress.cursor !== resumedAt || !isCursorRejected(error)) throw error;
      progress.cursor = undefined;
      yield* this.#readPages(isDone);
    }
  }

  #pace(): Pace {
    const { pages, feeds } = this.#progress;
    const requests = this.#run.checkRequests() - pages;
    // A visit that does not read all feeds spends one request on its snapshot.
    return feeds <= requests ? "all" : Math.max(LEAST_PACE, requests / Math.max(1, this.#seen.size) - 1);
  }

  /** Saves the entries that are new or changed, and asks about those subjects. */
  async #compare(entries: unknown[]): Promise<{ step: RunStep; seen: Seen }> {
    const { state, selection } = this.#run;
    const progress = this.#progress;
    const users = new Map(entries.filter(isUser).map((user) => [user.id, listedUserOf(user)]));
    if (!entries.every(isUser)) progress.hasNameless = true;
    const saved = await state.getMany(
      [...users.keys()].flatMap((subject) => [listedKey(subject), visitKey(subject)]),
    );
    const [save, tasks, seen]: [SavedValue[], Task[], Seen] = [[], [], []];
    for (const [index, [subject, user]] of [...users].entries()) {
      const [listed, visit] = saved.slice(2 * index, 2 * index + 2) as [Listed?, Visit?];
      const selected = selection.has({ subject });
      if (!selected && !listed) continue;
      if (selected && !this.#seen.has(subject)) progress.feeds += this.#feedsOf(user);
      const changed = listed?.consent !== user.consent;
      if (changed || listed?.at === undefined) {
        const entry: Listed = {
          ...listed,
          ...user,
          at: progress.startedAt,
          since: this.#sinceFor(listed, visit),
        };
        save.push([listedKey(subject), entry]);
      }
      const isNew = visit ? visit.selection !== selectionText(selection, subject) : !listed?.carriedOver;
      const loads = selected && isNew && !(changed && listed?.consent && visit);
      if (loads) progress.hasLoads = true;
      if (loads || changed) tasks.push(visitTask(loads ? "load" : "search", subject));
      seen.push([subject, selected && !loads && !changed]);
    }
    return { step: { changes: [], save, tasks }, seen };
  }

  #feedsOf({ categories }: ListedUser): number {
    return (this.#run.selection.among(categories) ?? categories ?? [""]).length;
  }

  /** An entry that changes again before its subject has been visited keeps its earlier time. */
  #sinceFor(listed: Listed | undefined, visit: Visit | undefined): number | undefined {
    return listed && listed.consent !== visit?.consent ? listed.since : this.#since;
  }

  /** Asks about those who are not in the list, and lines up everyone else for the rolling check. */
  async *#conclude(absent: string[], known: Map<string, Listed>): Steps {
    const { state, now, intervalMs, checkRequests } = this.#run;
    const { startedAt, selection, pages, firstPages = pages, feeds, hasNameless, hasLoads } = this.#progress;
    for (let at = 0; at < absent.length; at += TASKS_PER_STEP) {
      const subjects = absent.slice(at, at + TASKS_PER_STEP);
      const visits = await state.getMany<Visit>(subjects.map(visitKey));
      const save = subjects.flatMap((subject, index): SavedValue[] => {
        const listed = known.get(subject);
        if (listed?.consent === null) return [];
        return [
          [
            listedKey(subject),
            { consent: null, since: this.#sinceFor(listed, visits[index]) } satisfies Listed,
          ],
        ];
      });
      // A subject that has been dealt with since the list was begun is gone from the state.
      const still = await state.getMany<Listed>(subjects.map(listedKey));
      const isGone = (subject = ""): boolean => known.has(subject) && !still[subjects.indexOf(subject)];
      yield {
        changes: [],
        save: save.filter(([key]) => !isGone(key[1])),
        tasks: subjects.filter((subject) => !isGone(subject)).map((subject) => visitTask("search", subject)),
      };
    }

    const tasks = [...this.#seen]
      .filter(([, steady]) => steady)
      .map(([subject]) => visitTask("check", subject));
    tasks.push(tallyTask("check"));
    if (hasLoads) tasks.push(tallyTask("load"));
    // The rolling check of a large source never runs dry.
    const talliedAt = await state.get<number>(TALLY_KEY);
    if (feeds > checkRequests() && now() - (talliedAt ?? 0) >= feeds * TALLY_MS_PER_FEED)
      tasks.push(tallyTask("search"));
    const save: SavedValue[] = [[PROGRESS_KEY, null]];
    for await (const [key] of state.list(PAGES_KEY)) save.push([key, null]);
    if (!hasNameless) save.push([LAST_LIST_KEY, { startedAt, selection } satisfies LastList]);
    const stretch = firstPages / (checkRequests() * LIST_SHARE);
    yield {
      changes: [],
      save,
      tasks,
      ...(stretch > 1 && firstPages > 1 && { nextCheckAt: startedAt + Math.ceil(intervalMs * stretch) }),
    };
    if (hasNameless) throw feedsFailed([failureOf({}, unreadable("a user with no `id`"))]);
  }
}

export async function* searchUsers(run: Run): Steps {
  const selection = selectionText(run.selection);
  const [saved, last] = (await run.state.getMany([PROGRESS_KEY, LAST_LIST_KEY])) as [Progress?, LastList?];
  const resumes = saved?.selection === selection;
  const isSame = last?.selection === selection;
  if (!isSame && !resumes) await run.selection.refuseUnknownCategories(run);
  // It finds the subjects whose feeds release 0.1.0 or `forget()` left.
  if (!last && !resumes) yield* tally(run);
  const progress = resumes ? saved : { startedAt: run.now(), selection, pages: 0, feeds: 0 };
  yield* new Search(run, progress, isSame ? last.startedAt : undefined).read();
}
