import { digestOf, isObject, type Priority, type SavedValue, type Task } from "@hooks/core/provider";
import { feedKey, receiptsFor, savedFeeds, type Terms } from "../catch-up/position";
import { getReceipt, refusedWith, undefinedIfNotFound } from "../endpoints";
import { isIncomplete } from "../meta";
import { getSnapshot, partOf, type Snapshot } from "../snapshot";
import { type Block, blockKey, endAccess, type Permits, permitsOf } from "./deletion";
import { isComparisonDue, needsListing } from "./feed";
import {
  consentKnownAt,
  earliest,
  type FeedState,
  LAST_LIST_KEY,
  type LastList,
  type Listed,
  listedKey,
  PACE_KEY,
  type Pace,
  type Run,
  type RunStep,
  selectionText,
  type Visit,
  visitKey,
} from "./state";
import { causeOf, type EventData, endsConsent, feedTask } from "./tasks";

/** With fewer feeds than this, reading them all costs about as much as a snapshot. */
const FEEDS_WORTH_A_SNAPSHOT = 3;
const STILL_SYNCING = new Set<unknown>(["not_started", "queued", "syncing"]);

/** What is saved of a subject when a visit begins. */
interface Known {
  listed: Listed;
  visit: Visit | undefined;
  block: Block | undefined;
  pace: Pace | undefined;
  lastList: LastList | undefined;
  feeds: Map<string, FeedState>;
}

/** What the visit has found out. */
interface Findings {
  snapshot?: Snapshot | undefined;
  /** Only after a deletion request. */
  permits?: Permits | undefined;
  /** The sources whose history is still arriving. */
  syncing: (string | null)[];
  /** An event says that consent changed, and the receipts in the snapshot cannot be trusted to show how. */
  doubtsReceipts: boolean;
}

interface FeedPlan {
  category: string;
  state: FeedState;
  hint: string | undefined;
  /** The class in which it must be read, if it must. */
  priority: Priority | undefined;
  isSelected: boolean;
}

/** One look at a subject: whether its consent is as it was, and which of its feeds to read. */
class SubjectVisit {
  readonly #run: Run;
  readonly #event: EventData;
  readonly #priority: Priority;
  readonly #known: Known;

  constructor(run: Run, event: EventData, priority: Priority, known: Known) {
    this.#run = run;
    this.#event = event;
    this.#priority = priority;
    this.#known = known;
  }

  get #isAboutConsent(): boolean {
    return this.#event.notice?.type.startsWith("consent.") === true;
  }

  #isSelected(category: string): boolean {
    return this.#run.selection.has({ subject: this.#event.subject, category });
  }

  #needsSnapshot(): boolean {
    const { listed, visit, block, pace, feeds } = this.#known;
    if (this.#isAboutConsent || listed.consent === null || !listed.categories) return true;
    if (block) {
      const isRecent = this.#run.now() - (visit?.reviewedAt ?? -Infinity) < this.#run.compareIntervalMs;
      const isSame = visit?.consent === listed.consent && visit.selection === this.#selection;
      return feeds.size > 0 || !isRecent || !isSame;
    }
    const held = [...feeds].filter(([category]) => this.#isSelected(category)).map(([, feed]) => feed);
    if (
      listed.severalSources ||
      held.some((feed) => feed.consent !== listed.consent || feed.syncing || feed.partial)
    )
      return true;
    const count = listed.categories.filter((category) => this.#isSelected(category)).length;
    return count >= FEEDS_WORTH_A_SNAPSHOT && (pace !== "all" || this.#priority === "event");
  }

  get #selection(): string {
    return selectionText(this.#run.selection, this.#event.subject);
  }

  async make(): Promise<RunStep> {
    const run = this.#run;
    const { subject, notice } = this.#event;
    const { listed, visit, block, lastList, feeds } = this.#known;
    const isSelected = run.selection.has({ subject });
    if (!isSelected && feeds.size === 0) return endAccess(run, subject);
    const findings: Findings = { syncing: [], doubtsReceipts: false, permits: block && new Map() };
    const listedAt = Math.max(listed.at ?? -Infinity, lastList?.startedAt ?? -Infinity);
    const next: Visit = {
      credit: Math.random(),
      ...visit,
      at: Number.isFinite(listedAt) ? listedAt : 0,
      consent: listed.consent,
      selection: this.#selection,
    };
    const save: SavedValue[] = [];

    const only = run.selection.among(this.#isAboutConsent ? undefined : listed.categories);
    if (isSelected && only?.length !== 0 && this.#needsSnapshot()) {
      next.at = run.now();
      const snapshot = await getSnapshot(run, subject, only).catch((error) => this.#unlessHarmless(error));
      if (snapshot === undefined)
        return endAccess(run, subject, endsConsent(notice) ? causeOf(this.#event) : {});
      findings.snapshot = snapshot;
      if (block) {
        const permits = await permitsOf(run, block, snapshot);
        if (permits === "all") save.push([blockKey(subject), null]);
        findings.permits = permits === "all" ? undefined : permits;
        // A snapshot with no receipts contradicts the user list, so it settles nothing.
        next.reviewedAt = snapshot.receipts.length > 0 ? next.at : undefined;
      }
      findings.syncing = await this.#stillSyncing(snapshot, next);
      if (endsConsent(notice) && snapshot.receipts.some(({ id }) => id === notice?.receiptId)) {
        const receipt = await getReceipt(run, notice?.receiptId as string).catch(undefinedIfNotFound);
        findings.doubtsReceipts = receipt?.status !== "active";
      }
    }

    const { step, plans } = await this.#planFeeds(findings);
    this.#addUnasked(plans, findings, next);
    const cause = endsConsent(notice) ? causeOf(this.#event) : undefined;
    const tasks: Task[] = [];
    for (const { category, state, hint, priority } of plans) {
      const feed = { subject, category };
      if (JSON.stringify(state) !== JSON.stringify(feeds.get(category))) save.push([feedKey(feed), state]);
      if (priority) tasks.push(feedTask(priority, feed, { hint, cause }));
    }
    save.push(...(step.save ?? []), [visitKey(subject), next]);
    return { changes: step.changes, save, tasks };
  }

  /** A subject that this key cannot see, and of which nothing is held or expected, needs nothing done. */
  #unlessHarmless(error: unknown): undefined {
    const { listed, block, feeds } = this.#known;
    const isExpected = listed.consent !== null || (this.#run.selection.subjects !== undefined && !block);
    if (refusedWith(error) !== 404 || feeds.size > 0 || isExpected) throw error;
  }

  /** `meta` stays partial for good if a source lacks a category, so the receipts must say whether more is coming. */
  async #stillSyncing({ receipts, meta }: Snapshot, next: Visit): Promise<(string | null)[]> {
    if (!isObject(meta) || !isIncomplete(meta, "")) return [];
    const syncing: (string | null)[] = [];
    const synced: string[] = [];
    for (const { id, source } of receipts) {
      const receipt = next.synced?.includes(id)
        ? undefined
        : await getReceipt(this.#run, id).catch(undefinedIfNotFound);
      if (STILL_SYNCING.has(receipt?.syncStatus)) syncing.push(source ?? null);
      else synced.push(id);
    }
    next.synced = synced;
    return syncing;
  }

  async #planFeeds(findings: Findings): Promise<{ step: RunStep; plans: FeedPlan[] }> {
    const { subject } = this.#event;
    const { listed, feeds } = this.#known;
    const shared = findings.snapshot?.categories ?? listed.categories ?? [];
    const step = { changes: [] as RunStep["changes"], save: [] as SavedValue[] };
    const plans: FeedPlan[] = [];
    for (const category of new Set([...feeds.keys(), ...shared.filter((each) => this.#isSelected(each))])) {
      const saved = feeds.get(category);
      if (!this.#isSelected(category)) {
        plans.push(this.#planUnselected(category, saved as FeedState));
      } else if (findings.permits?.has(category) !== false) {
        plans.push(await this.#planFeed(category, saved, shared.includes(category), findings));
      } else if (saved) {
        step.changes.push({ type: "access_ended", subject, category, ...causeOf(this.#event) });
        step.save.push([feedKey({ subject, category }), null]);
      }
    }
    return { step, plans };
  }

  /** A feed that has left the selection is no longer updated, but what consent no longer covers must still go. */
  #planUnselected(category: string, saved: FeedState): FeedPlan {
    const consent = this.#known.listed.consent ?? undefined;
    const isInDoubt =
      endsConsent(this.#event.notice) || consent !== saved.consent || this.#priority === "search";
    const changedFrom = saved.changedFrom ?? { consent: saved.consent, receipts: saved.receipts };
    const state = isInDoubt
      ? { ...saved, consent, receipts: undefined, changedFrom, listing: undefined }
      : saved;
    return {
      category,
      state,
      hint: undefined,
      priority: isInDoubt ? "revocation" : undefined,
      isSelected: false,
    };
  }

  /** Whether a feed was listed under the consent of now. `undefined` if that must wait for the user list. */
  #hasSameTerms(saved: FeedState, now: Terms, { snapshot, doubtsReceipts }: Findings): boolean | undefined {
    if (doubtsReceipts) return false;
    if (saved.receipts !== undefined && now.receipts !== undefined) return saved.receipts === now.receipts;
    if (this.#isAboutConsent || new Set(snapshot?.receipts.map(({ source }) => source)).size > 1)
      return false;
    if (now.consent === undefined) return this.#priority === "event" && undefined;
    return saved.consent === now.consent;
  }

  async #planFeed(
    category: string,
    saved: FeedState | undefined,
    isShared: boolean,
    findings: Findings,
  ): Promise<FeedPlan> {
    const { listed, visit, block } = this.#known;
    const { snapshot, permits } = findings;
    const knownAt = consentKnownAt(listed, visit, this.#selection);
    const terms: Terms = {
      consent: listed.consent ?? undefined,
      receipts: snapshot && receiptsFor(snapshot, category),
    };
    const permit = block && permits && { requestedAtMs: block.requestedAtMs, sources: permits.get(category) };
    const part = snapshot && partOf(snapshot, category);
    const hint = part && (await digestOf(part));
    const syncing = this.#syncingOf(saved, findings);
    const plan = { category, hint, isSelected: true };
    if (saved === undefined) {
      const priority = this.#priority === "check" || this.#priority === "search" ? "load" : this.#priority;
      const state: FeedState = { ...terms, loading: "first", permit, syncing, readAt: knownAt };
      return { ...plan, state, priority: priority === "revocation" ? "event" : priority };
    }

    const isSamePermit = !saved.withheld && String(saved.permit?.sources) === String(permit?.sources);
    const isSame = isShared && isSamePermit && this.#hasSameTerms(saved, terms, findings);
    const state: FeedState = { ...saved, permit, syncing, withheld: undefined };
    if (isSame !== undefined) {
      state.consent = terms.consent;
      state.receipts = terms.receipts ?? (isSame ? saved.receipts : undefined);
    }
    if (isSame === false) {
      state.changedFrom ??= { consent: saved.consent, receipts: saved.receipts };
      state.listing = undefined;
      state.strays = undefined;
    }
    // Until it has been listed, its rows are vouched for only up to the last visit.
    if (isSame === false || saved.strays === "new") state.readAt = earliest(saved.readAt, knownAt);
    const lostReceipt = (JSON.parse(saved.receipts ?? "[]") as string[][]).some(
      ([id]) => snapshot?.receipts.every((receipt) => receipt.id !== id) === true,
    );
    if (!isShared || lostReceipt) return { ...plan, state, priority: "revocation" };

    const isWholeNow = saved.partial && snapshot && !isIncomplete(snapshot.meta, category);
    const hasNews =
      hint === undefined || hint !== saved.hint || isWholeNow || saved.lacksRows || syncing?.ended;
    const mustList = needsListing(state);
    // A revocation that leaves this feed as it was is no reason to read it ahead of everything else.
    const priority = this.#priority === "revocation" && !mustList ? "event" : this.#priority;
    return { ...plan, state, priority: mustList || hasNews ? priority : undefined };
  }

  #syncingOf(saved: FeedState | undefined, { snapshot, syncing }: Findings): FeedState["syncing"] {
    const before = saved?.syncing;
    if (syncing.length > 0) return { sources: [...new Set([...(before?.sources ?? []), ...syncing])] };
    if (!before || !snapshot) return before;
    const { type, createdAt } = this.#event.notice ?? {};
    const endedAt = type?.startsWith("sync.") ? Date.parse(createdAt ?? "") || undefined : undefined;
    return { ...before, ended: true, endedAt: before.endedAt ?? endedAt };
  }

  /** A snapshot is only a hint, so feeds that it shows as unchanged are read too: the stalest, a few at a time. */
  #addUnasked(plans: FeedPlan[], { snapshot }: Findings, next: Visit): void {
    if (!snapshot) return;
    const { pace = 0 } = this.#known;
    const waiting = plans.filter(({ priority, isSelected }) => isSelected && !priority);
    let count = 0;
    if (this.#priority === "check" || this.#priority === "search") {
      next.credit += pace === "all" ? waiting.length : pace;
      count = Math.floor(next.credit);
      next.credit -= count;
    } else if (this.#event.notice?.type.startsWith("records.") !== false && this.#priority === "event") {
      // The event says that something changed, and the snapshot does not show what.
      if (plans.every(({ priority }) => !priority)) count = waiting.length;
    }
    const ageOf = ({ state }: FeedPlan): number =>
      (isComparisonDue(this.#run, state) ? state.listedAt : state.readAt) ?? 0;
    for (const plan of waiting.sort((a, b) => ageOf(a) - ageOf(b)).slice(0, count)) {
      plan.priority = this.#priority === "event" ? "event" : "check";
    }
  }
}

export async function visitSubject(run: Run, event: EventData, priority: Priority): Promise<RunStep> {
  const { subject } = event;
  const keys = [listedKey(subject), visitKey(subject), blockKey(subject), PACE_KEY, LAST_LIST_KEY];
  const [saved, feeds] = await Promise.all([
    run.state.getMany(keys),
    savedFeeds<FeedState>(run.state, [subject]),
  ]);
  const [entry, visit, block, pace, lastList] = saved as [Listed?, Visit?, Block?, Pace?, LastList?];
  // It was lined up before its consent was found to have ended.
  if (!entry && priority === "check") return { changes: [] };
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
  const step = await new SubjectVisit(run, event, priority, known).make();
  // The search may have saved an entry meanwhile. If this replaces it, the next search saves it again.
  return entry ? step : { ...step, save: [[listedKey(subject), listed], ...(step.save ?? [])] };
}
