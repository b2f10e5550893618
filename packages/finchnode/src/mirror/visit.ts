import { HooksError, type Priority, type SavedValue, type Task, tookTooLong } from "@hooks/core/provider";
import { savedFeeds } from "../catch-up/position";
import { refusedWith } from "../endpoints";
import { getSnapshot, type Snapshot } from "../snapshot";
import { type Block, blockKey, endAccess } from "./deletion";
import { permitsOf } from "./permits";
import { FeedPlanner, type Findings, type Known } from "./planner";
import { type ReceiptOf, ReceiptReader, receiptsKey, type SavedReceipts } from "./receipts";
import {
  type FeedState,
  LAST_LIST_KEY,
  type LastList,
  type Listed,
  listedKey,
  PACE_KEY,
  type Pace,
  type Run,
  type RunStep,
  type Steps,
  selectionText,
  type Visit,
  visitKey,
} from "./state";
import { readSyncs } from "./syncing";
import { causeOf, type EventData, endsConsent, isAboutConsent } from "./tasks";

/** With fewer feeds than this, reading them all costs about as much as a snapshot. */
const FEEDS_WORTH_A_SNAPSHOT = 3;

type Saved = [Listed?, Visit?, Block?, Pace?, LastList?, SavedReceipts?];

/** One look at a subject: whether its consent is as it was, and what its snapshot shows. */
class SubjectVisit {
  readonly #run: Run;
  readonly #event: EventData;
  readonly #priority: Priority;
  readonly #known: Known;
  #problem: HooksError | undefined;

  constructor(run: Run, event: EventData, priority: Priority, known: Known) {
    this.#run = run;
    this.#event = event;
    this.#priority = priority;
    this.#known = known;
  }

  #needsSnapshot(): boolean {
    const { listed, visit, block, pace, feeds } = this.#known;
    if (isAboutConsent(this.#event) || listed.consent === null || !listed.categories) return true;
    if (block) {
      const isRecent = this.#run.now() - (visit?.reviewedAt ?? -Infinity) < this.#run.compareIntervalMs;
      const isSame = visit?.consent === listed.consent && visit.selection === this.#selection;
      return feeds.size > 0 || !isRecent || !isSame;
    }
    const isSelected = (category: string): boolean =>
      this.#run.selection.has({ subject: this.#event.subject, category });
    const held = [...feeds].filter(([category]) => isSelected(category)).map(([, feed]) => feed);
    if (
      listed.severalSources ||
      held.some((feed) => feed.consent !== listed.consent || feed.syncing || feed.syncEnded || feed.partial)
    )
      return true;
    const count = listed.categories.filter(isSelected).length;
    // In a first load it spares each empty feed the second answer that would have to confirm it.
    return (
      count >= FEEDS_WORTH_A_SNAPSHOT && (pace !== "all" || this.#priority === "event" || held.length === 0)
    );
  }

  get #selection(): string {
    return selectionText(this.#run.selection, this.#event.subject);
  }

  async make(receiptOf: ReceiptOf): Promise<RunStep> {
    const run = this.#run;
    const { subject, notice } = this.#event;
    const { listed, visit, block, lastList, feeds } = this.#known;
    const isSelected = run.selection.has({ subject });
    if (!isSelected && feeds.size === 0) return endAccess(run, subject);
    const findings: Findings = { receiptOf, doubtsReceipts: false, permits: block && new Map() };
    const listedAt = Math.max(listed.at ?? -Infinity, lastList?.startedAt ?? -Infinity);
    const next: Visit = {
      credit: Math.random(),
      ...visit,
      at: Number.isFinite(listedAt) ? listedAt : 0,
      consent: listed.consent,
      selection: this.#selection,
    };
    const save: SavedValue[] = [];

    const only = run.selection.among(isAboutConsent(this.#event) ? undefined : listed.categories);
    const askedAt = run.now();
    const needsSnapshot = isSelected && only?.length !== 0 && this.#needsSnapshot();
    const snapshot = needsSnapshot && (await this.#readSnapshot(only, findings));
    if (snapshot === "ended") return endAccess(run, subject, endsConsent(notice) ? causeOf(this.#event) : {});
    if (snapshot) {
      next.at = askedAt;
      findings.snapshot = snapshot;
      if (block) {
        const permits = await permitsOf(run, block, feeds, { snapshot, receiptOf }, () =>
          getSnapshot(run, subject, only),
        );
        if (permits === "all") save.push([blockKey(subject), null]);
        findings.permits = permits === "all" ? undefined : permits;
        // A snapshot with no receipts contradicts the user list, so it settles nothing.
        next.reviewedAt = snapshot.receipts.length > 0 ? next.at : undefined;
      }
      next.syncs = await readSyncs(receiptOf, snapshot, visit?.syncs);
      findings.syncs = next.syncs;
      if (endsConsent(notice) && snapshot.receipts.some(({ id }) => id === notice?.receiptId)) {
        const receipt = await receiptOf(notice?.receiptId as string);
        findings.doubtsReceipts = receipt?.status !== "active";
      }
    }

    const step = await new FeedPlanner(run, this.#event, this.#priority, this.#known, findings).plan(next);
    save.push(...(step.save ?? []), [visitKey(subject), next]);
    return { ...step, save, ...(this.#problem && { problem: this.#problem }) };
  }

  /** A snapshot has no pages, so that of a large chart may never come. The user list and the feeds must then do. */
  async #readSnapshot(
    only: string[] | undefined,
    findings: Findings,
  ): Promise<Snapshot | "ended" | undefined> {
    const { listed, block } = this.#known;
    try {
      return (await getSnapshot(this.#run, this.#event.subject, only)) ?? "ended";
    } catch (error) {
      if (this.#isHarmless(error)) return "ended";
      if (!tookTooLong(error) || block || !listed.categories) throw error;
      this.#problem = error as HooksError;
      findings.doubtsReceipts = listed.severalSources === true;
      return undefined;
    }
  }

  /** A subject that this key cannot see, and of which nothing is held or expected, needs nothing done. */
  #isHarmless(error: unknown): boolean {
    const { listed, block, feeds } = this.#known;
    const isExpected = listed.consent !== null || (this.#run.selection.subjects !== undefined && !block);
    return refusedWith(error) === 404 && feeds.size === 0 && !isExpected;
  }
}

/** After a failure a visit starts afresh, since a wrong answer may have been the cause. */
function wasStopped({ signal }: Run, error: unknown): boolean {
  return signal.aborted || (error instanceof HooksError && error.code === "rate_limited");
}

export async function* visitSubject(run: Run, task: Task, priority: Priority): Steps {
  const event = task.data as EventData;
  const { subject } = event;
  const keys = [
    listedKey(subject),
    visitKey(subject),
    blockKey(subject),
    PACE_KEY,
    LAST_LIST_KEY,
    receiptsKey(subject),
  ];
  const [saved, feeds] = await Promise.all([
    run.state.getMany(keys),
    savedFeeds<FeedState>(run.state, [subject]),
  ]);
  const [entry, visit, block, pace, lastList, savedReceipts] = saved as Saved;
  // It was lined up before its consent was found to have ended.
  if (!entry && priority === "check") return yield { changes: [] };
  const isSameSelection = lastList?.selection === selectionText(run.selection);
  const listed = entry ?? {
    consent: null,
    since: isSameSelection && feeds.length === 0 ? lastList.startedAt : undefined,
  };
  const known = {
    listed,
    visit,
    block,
    pace,
    lastList,
    feeds: new Map(feeds.map((feed) => [feed.category, feed.position])),
  };
  const receipts = new ReceiptReader(run, JSON.stringify(task.key), event.eventId, savedReceipts);
  let step: RunStep;
  try {
    step = await new SubjectVisit(run, event, priority, known).make(receipts.receiptOf);
  } catch (error) {
    const isStopped = wasStopped(run, error);
    if (isStopped && receipts.hasNewAnswers) yield { changes: [], save: [receipts.progress(subject)] };
    if (!isStopped && savedReceipts) yield { changes: [], save: [[receiptsKey(subject), null]] };
    throw error;
  }
  const save = [...(step.save ?? [])];
  // The search may have saved an entry meanwhile. If this replaces it, the next search saves it again.
  if (!entry) save.unshift([listedKey(subject), listed]);
  if (savedReceipts) save.push([receiptsKey(subject), null]);
  yield { ...step, save };
}
