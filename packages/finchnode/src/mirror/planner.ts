import { digestOf, type Priority, type SavedValue, type Task } from "@hooks/core/provider";
import { feedKey, receiptsFor, receiptsIn, type Terms } from "../catch-up/position";
import { isIncomplete } from "../meta";
import { partOf, type Snapshot } from "../snapshot";
import type { Block } from "./deletion";
import { isComparisonDue, needsListing } from "./feed";
import type { Permits } from "./permits";
import type { ReceiptOf } from "./receipts";
import {
  consentKnownAt,
  earliest,
  type FeedState,
  type LastList,
  type Listed,
  type Pace,
  type Run,
  type RunStep,
  selectionText,
  type Visit,
} from "./state";
import { syncingOf } from "./syncing";
import { causeOf, type EventData, endsConsent, feedTask, isAboutConsent } from "./tasks";
import { underTerms } from "./terms";

/** What is saved of a subject when a visit begins. */
export interface Known {
  listed: Listed;
  visit: Visit | undefined;
  block: Block | undefined;
  pace: Pace | undefined;
  lastList: LastList | undefined;
  feeds: Map<string, FeedState>;
}

/** What the visit has found out. */
export interface Findings {
  snapshot?: Snapshot | undefined;
  receiptOf: ReceiptOf;
  /** Only after a deletion request. */
  permits?: Permits | undefined;
  syncs?: Visit["syncs"];
  /** Consent may have changed, and no snapshot can be trusted to show how. */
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

/** `undefined` stands for all sources. */
function inBoth(a: string[] | undefined, b: string[] | undefined): string[] | undefined {
  return a && b ? a.filter((source) => b.includes(source)) : (a ?? b);
}

/** Decides from a visit's findings which of the subject's feeds to read, and how soon. */
export class FeedPlanner {
  readonly #run: Run;
  readonly #event: EventData;
  readonly #priority: Priority;
  readonly #known: Known;
  readonly #findings: Findings;

  constructor(run: Run, event: EventData, priority: Priority, known: Known, findings: Findings) {
    this.#run = run;
    this.#event = event;
    this.#priority = priority;
    this.#known = known;
    this.#findings = findings;
  }

  /** Gives the step that saves the feeds' state and asks for the reads. It spends from the visit's `credit`. */
  async plan(next: Visit): Promise<RunStep> {
    const { subject, notice } = this.#event;
    const { step, plans } = await this.#planFeeds();
    this.#addUnasked(plans, next);
    const cause = endsConsent(notice) ? causeOf(this.#event) : undefined;
    const save: SavedValue[] = [...(step.save ?? [])];
    const tasks: Task[] = [];
    for (const { category, state, hint, priority } of plans) {
      const feed = { subject, category };
      if (JSON.stringify(state) !== JSON.stringify(this.#known.feeds.get(category)))
        save.push([feedKey(feed), state]);
      if (priority) tasks.push(feedTask(priority, feed, { hint, cause }));
    }
    return { changes: step.changes, save, tasks };
  }

  #isSelected(category: string): boolean {
    return this.#run.selection.has({ subject: this.#event.subject, category });
  }

  async #planFeeds(): Promise<{ step: RunStep; plans: FeedPlan[] }> {
    const { subject } = this.#event;
    const { listed, feeds } = this.#known;
    const shared = this.#findings.snapshot?.categories ?? listed.categories ?? [];
    const step = { changes: [] as RunStep["changes"], save: [] as SavedValue[] };
    const plans: FeedPlan[] = [];
    for (const category of new Set([...feeds.keys(), ...shared.filter((each) => this.#isSelected(each))])) {
      const saved = feeds.get(category);
      if (!this.#isSelected(category)) {
        plans.push(this.#planUnselected(category, saved as FeedState));
      } else if (this.#findings.permits?.has(category) !== false) {
        plans.push(await this.#planFeed(category, saved, shared.includes(category)));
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
    const state = isInDoubt ? { ...underTerms(saved, { consent }), changedFrom, listing: undefined } : saved;
    return {
      category,
      state,
      hint: undefined,
      priority: isInDoubt ? "revocation" : undefined,
      isSelected: false,
    };
  }

  /** Whether a feed was listed under the consent of now. `undefined` if that must wait for the user list. */
  #hasSameTerms(saved: FeedState, now: Terms): boolean | undefined {
    const { snapshot, doubtsReceipts } = this.#findings;
    if (doubtsReceipts) return false;
    if (saved.receipts !== undefined && now.receipts !== undefined) return saved.receipts === now.receipts;
    if (isAboutConsent(this.#event) || new Set(snapshot?.receipts.map(({ source }) => source)).size > 1)
      return false;
    if (now.consent === undefined) return this.#priority === "event" && undefined;
    return saved.consent === now.consent;
  }

  async #planFeed(category: string, saved: FeedState | undefined, isShared: boolean): Promise<FeedPlan> {
    const { listed, visit, block } = this.#known;
    const { snapshot, permits } = this.#findings;
    const knownAt = consentKnownAt(listed, visit, selectionText(this.#run.selection, this.#event.subject));
    const terms: Terms = {
      consent: listed.consent ?? undefined,
      receipts: snapshot && receiptsFor(snapshot, category),
    };
    const permit = block && permits && { requestedAtMs: block.requestedAtMs, sources: permits.get(category) };
    const part = snapshot && partOf(snapshot, category);
    const hint = part && (await digestOf(part));
    const syncing = syncingOf(saved, category, this.#findings, this.#event.notice);
    const plan = { category, hint, isSelected: true };
    if (saved === undefined) {
      const priority = this.#priority === "check" || this.#priority === "search" ? "load" : this.#priority;
      const state: FeedState = { ...terms, loading: "first", permit, ...syncing, readAt: knownAt };
      return { ...plan, state, priority: priority === "revocation" ? "event" : priority };
    }

    const isSamePermit = !saved.withheld && String(saved.permit?.sources) === String(permit?.sources);
    const isSame = isShared && isSamePermit && this.#hasSameTerms(saved, terms);
    const receipts = terms.receipts ?? (isSame ? saved.receipts : undefined);
    const current = isSame === undefined ? saved : underTerms(saved, { ...terms, receipts });
    const state: FeedState = { ...current, permit, ...syncing, withheld: undefined };
    if (isSame === false) {
      state.changedFrom ??= await this.#termsOf(saved, category);
      state.permittedThroughout = inBoth(saved.permittedThroughout, saved.permit?.sources);
      state.listing = undefined;
      state.strays = undefined;
    }
    // Until it has been listed, its rows are vouched for only up to the last visit.
    if (isSame === false || saved.strays === "new") state.readAt = earliest(saved.readAt, knownAt);
    const lostReceipt = receiptsIn(saved.receipts).some(
      ([id]) => snapshot?.receipts.every((receipt) => receipt.id !== id) === true,
    );
    if (!isShared || lostReceipt) return { ...plan, state, priority: "revocation" };

    const isWholeNow = saved.partial && snapshot && !isIncomplete(snapshot.meta, category);
    const hasNews =
      hint === undefined || hint !== saved.hint || isWholeNow || saved.lacksRows || state.syncEnded;
    const mustList = needsListing(state);
    // A revocation that leaves this feed as it was is no reason to read it ahead of everything else.
    const priority = this.#priority === "revocation" && !mustList ? "event" : this.#priority;
    return { ...plan, state, priority: mustList || hasNews ? priority : undefined };
  }

  /** The terms that a feed was last read under. If its receipts were not noted, their dates tell which they were. */
  async #termsOf({ consent, receipts, readAt, loading }: FeedState, category: string): Promise<Terms> {
    const { snapshot, receiptOf } = this.#findings;
    if (receipts !== undefined || !snapshot || loading || readAt === undefined) return { consent, receipts };
    const earlier: Snapshot["receipts"] = [];
    for (const active of snapshot.receipts) {
      const receipt = await receiptOf(active.id);
      if (Date.parse(receipt?.signedAt ?? "") <= readAt) earlier.push(active);
    }
    return { consent, receipts: receiptsFor({ receipts: earlier }, category) };
  }

  /** A snapshot is only a hint, so feeds that it shows as unchanged are read too: the stalest, a few at a time. */
  #addUnasked(plans: FeedPlan[], next: Visit): void {
    if (!this.#findings.snapshot) return;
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
