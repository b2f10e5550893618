import { HooksError, type Priority, type SavedValue, type UnseenRow } from "@hooks/core/provider";
import { feedKey, hasUnnamedSource, partialIn, receiptsFor, sourceOf } from "../catch-up/position";
import type { FeedId, FinchnodeMirrorChange, RecordChange } from "../changes";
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
import { isIncomplete } from "../meta";
import { getSnapshot } from "../snapshot";
import { type Block, blockKey } from "./deletion";
import { explain, isPermitted, reasonToDelete } from "./explain";
import { FeedPreview } from "./preview";
import type { FeedState, ListingProgress, Run, RunStep, Steps } from "./state";
import { type FeedData, feedTask } from "./tasks";
import { isCovered, underTerms } from "./terms";

/** A listing is repeated while it finds rows newly absent, but no more often than this. */
const MAX_ROUNDS = 3;

export function needsListing({ cursor, loading, changedFrom, listing, strays }: FeedState): boolean {
  return cursor === undefined || Boolean(loading ?? changedFrom ?? listing) || strays === "new";
}

export function isComparisonDue(run: Run, { listedAt }: FeedState): boolean {
  return run.now() - (listedAt ?? run.lastComparedAt ?? -Infinity) >= run.compareIntervalMs;
}

const idOf = ({ row }: UnseenRow): string => row[2] as string;

function listingIncomplete(feed: FeedId, lacksRows: FeedState["lacksRows"]): HooksError {
  const doubt = "The change feed cannot tell whether they were deleted, or their consent has ended. ";
  return new HooksError(
    "listing_incomplete",
    `FinchNode's listing of ${JSON.stringify(feed)} lacks records that the copy holds, and calls itself incomplete. ` +
      `${lacksRows === "unsure" ? doubt : ""}They were kept, and it will be read again.`,
    { details: { ...feed } },
  );
}

/** Brings one feed of a mirror up to date. */
class FeedReader {
  readonly #run: Run;
  readonly #feed: FeedId;
  readonly #task: FeedData;
  readonly #onlyDeletes: boolean;
  #state: FeedState;
  #preview: FeedPreview;

  constructor(run: Run, feed: FeedId, task: FeedData, state: FeedState, onlyDeletes: boolean) {
    this.#run = run;
    this.#feed = feed;
    this.#task = task;
    this.#onlyDeletes = onlyDeletes;
    this.#preview = new FeedPreview(run, feed, state.cursor);
    // A listing of the other kind cannot be resumed.
    this.#state =
      (state.listing?.onlyDeletes ?? false) === onlyDeletes ? state : { ...state, listing: undefined };
  }

  #saving(update: FeedState): SavedValue[] {
    this.#state = { ...this.#state, ...update };
    return [[feedKey(this.#feed), this.#state]];
  }

  async *read(mayCompare: boolean): Steps {
    const state = this.#state;
    if (needsListing(state) || state.partial || (mayCompare && isComparisonDue(this.#run, state))) {
      if (yield* this.#list()) return;
    }
    if (yield* this.#follow()) return;
    this.#saving({ cursor: undefined });
    this.#preview = new FeedPreview(this.#run, this.#feed, undefined);
    yield* this.#list();
  }

  /** Whether the copy holds rows that may have gone, and nothing can tell. */
  get isUnsure(): boolean {
    return this.#state.lacksRows === "unsure";
  }

  /** What is saved once the copy has all that the feed held at `readAt`. */
  #caughtUp(readAt: number, changed: boolean): FeedState {
    const state = this.#state;
    return {
      readAt: state.lacksRows === "unsure" ? state.readAt : readAt,
      hint: this.#task.hint ?? (changed ? undefined : state.hint),
      syncEnded: undefined,
    };
  }

  /** Reads the change feed to its end. Returns `false` if only a listing can tell what is there. */
  async *#follow(): Steps<boolean> {
    const startedAt = this.#run.now();
    let changed = false;
    try {
      for await (const { changes, cursor, hasMore } of changePages(
        this.#run,
        this.#feed,
        this.#state.cursor,
      )) {
        if (changes === undefined) return false;
        changed ||= changes.length > 0;
        const strays = this.#state.strays ?? (hasUnnamedSource(changes, this.#state) ? "new" : undefined);
        yield {
          changes: explain(this.#state, changes),
          save: this.#saving({
            cursor,
            strays,
            ...(hasMore ? { hint: undefined } : this.#caughtUp(startedAt, changed)),
          }),
        };
      }
      return true;
    } catch (error) {
      if (isCursorRejected(error)) return false;
      throw error;
    }
  }

  /** Lists the feed, and deletes what two listings lack. Returns `false` if the change feed must still be read. */
  async *#list(): Steps<boolean> {
    const { copy, now } = this.#run;
    const listing: ListingProgress = this.#state.listing ?? {
      startedAt: now(),
      mark: copy.newMark(),
      round: 1,
      onlyDeletes: this.#onlyDeletes || undefined,
    };
    for (;;) {
      const { last, wasReset } = yield* this.#listPages(listing);
      if (listing.hasNameless) {
        yield { ...last, save: this.#saving({ listing: undefined }) };
        throw unreadable("a record with no `id`");
      }
      if (wasReset) {
        const { save, isDone } = this.#conclude(listing, undefined);
        yield { ...last, save };
        return isDone;
      }
      yield last;
      if (listing.partial && !this.#isSelected) await this.#readReceipts();
      const changes: FinchnodeMirrorChange[] = [];
      const absent: UnseenRow[] = [];
      for await (const { rows } of copy.unseen([this.#feed.subject, this.#feed.category], listing.mark)) {
        for (const row of rows) {
          const reason = reasonToDelete(this.#state, row, listing);
          if (reason)
            changes.push({ type: "delete", ...this.#feed, id: idOf(row), reason, ...this.#task.cause });
          else absent.push(row);
        }
      }
      const missed = listing.partial ? [] : absent.map(({ row }) => row);
      const step = { changes, missed: { mark: listing.mark, rows: missed } };
      if (missed.length === 0 || listing.round >= MAX_ROUNDS) {
        const lacksRows = listing.partial && (await this.#weighAbsent(absent));
        const { save, isDone } = this.#conclude(listing, lacksRows);
        const problem = lacksRows === "followed" && listingIncomplete(this.#feed, lacksRows);
        yield { ...step, save, ...(problem && { problem }) };
        // No later listing of this feed would look at them again.
        if (lacksRows && !this.#isSelected) throw listingIncomplete(this.#feed, lacksRows);
        return isDone;
      }
      Object.assign(listing, { round: listing.round + 1, mark: copy.newMark(), page: undefined });
      yield { ...step, save: this.#saving({ listing }) };
    }
  }

  get #isSelected(): boolean {
    return this.#run.selection.has(this.#feed);
  }

  /** What is known of the rows that an incomplete listing lacked. */
  async #weighAbsent(absent: UnseenRow[]): Promise<FeedState["lacksRows"]> {
    const state = this.#state;
    const mayHaveEnded = ({ tag }: UnseenRow): boolean =>
      state.changedFrom !== undefined && !isCovered(state, tag);
    if (this.#onlyDeletes) return absent.some(mayHaveEnded) ? "unsure" : undefined;
    if (absent.length === 0) return undefined;
    const waiting = await this.#preview.read();
    if (waiting === undefined) return "unsure";
    const unexplained = absent.filter((row) => waiting.get(idOf(row)) !== "delete");
    if (unexplained.length === 0) return undefined;
    return this.isUnsure || state.strays === "new" || unexplained.some(mayHaveEnded) ? "unsure" : "followed";
  }

  /** A record that is new to the copy is history unless the change feed, read after its page, has it too. */
  async #explainPage(upserts: RecordChange[]): Promise<FinchnodeMirrorChange[]> {
    const state = this.#state;
    const permitted = upserts.filter((upsert) => isPermitted(state, sourceOf(upsert)));
    const rows = permitted.map(({ subject, category, id }) => [subject, category, id]);
    const held = state.loading ? [] : await this.#run.copy.holds(rows);
    const unheld = new Set(permitted.filter((_, index) => held[index] !== "yes").map(({ id }) => id));
    const waiting = unheld.size > 0 ? await this.#preview.read() : undefined;
    return explain(
      state,
      permitted,
      (id) => unheld.has(id) && (waiting ? !waiting.has(id) : state.partial === "missing"),
    );
  }

  /** Visits read only the selected feeds' receipts, and an incomplete listing deletes nothing without them. */
  async #readReceipts(): Promise<void> {
    const { subject, category } = this.#feed;
    const snapshot = await getSnapshot(this.#run, subject, [category]);
    const receipts = snapshot ? receiptsFor(snapshot, category) : "[]";
    this.#state = underTerms(this.#state, { consent: this.#state.consent, receipts });
  }

  /** Yields all pages but the last, which it returns. */
  async *#listPages(listing: ListingProgress): Steps<{ last: RunStep; wasReset: boolean }> {
    const feed = this.#feed;
    const resumedAt = listing.page;
    // An empty answer is believed at once only if the snapshot agrees, or if it merely repeats a listing.
    const { hint } = this.#task;
    const expectsRecords =
      listing.round === 1 && (hint === undefined ? needsListing(this.#state) : hint !== "");
    let wasReset = false;
    let last: RunStep = { changes: [] };
    try {
      for await (const page of recordPages(this.#run, feed, { cursor: resumedAt, expectsRecords })) {
        const upserts = page.data.filter(hasId).map((record) => upsertOf(feed, record));
        // Before the listing moves on, because it can fail.
        const changes = this.#onlyDeletes ? explain(this.#state, upserts) : await this.#explainPage(upserts);
        // The first page's cursor, so that changes made during the listing are not skipped.
        if (listing.round === 1 && listing.page === undefined) listing.cursor ??= changeCursorOf(page);
        if (isIncomplete(page.meta, feed.category)) listing.partial = partialIn(page.meta, feed.category);
        listing.hasNameless ||= upserts.length < page.data.length;
        listing.hasUnnamedSource ||= hasUnnamedSource(upserts, this.#state);
        listing.page = page.hasMore ? (page.nextCursor ?? undefined) : undefined;

        const { loading } = this.#state;
        const present = changes.flatMap((change) =>
          "id" in change ? [[feed.subject, feed.category, change.id]] : [],
        );
        last = this.#onlyDeletes ? { changes: [], present } : { changes };
        // Whatever your table held before the mirror knew this feed goes now.
        const resets = loading === "first" && !this.#onlyDeletes && !listing.partial && !listing.hasNameless;
        if (resets) last.changes.unshift({ type: "reset", ...feed });
        wasReset ||= resets;
        // A listing that is stopped after its last page begins again, under the same mark.
        last.save = this.#saving(
          this.#onlyDeletes ? { listing } : { listing, loading: loading && "again", hint: undefined },
        );
        if (page.hasMore) yield last;
      }
    } catch (error) {
      if (resumedAt === undefined || listing.page !== resumedAt || !isCursorRejected(error)) throw error;
      listing.page = undefined;
      return yield* this.#listPages(listing);
    }
    return { last, wasReset };
  }

  #conclude(
    listing: ListingProgress,
    lacksRows: FeedState["lacksRows"],
  ): { save: SavedValue[]; isDone: boolean } {
    const before = this.#state;
    const { startedAt, partial } = listing;
    // It keeps its reason to be listed, for the listing that passes on upserts.
    if (this.#onlyDeletes) return { save: this.#saving({ listing: undefined }), isDone: true };
    // An incomplete listing cannot show what was deleted, so the change feed goes on from where it was.
    const keepsCursor = partial !== undefined && before.cursor !== undefined;
    const isUnweighed = partial === "missing" || (partial && before.receipts === undefined);
    this.#saving({
      cursor: keepsCursor ? before.cursor : listing.cursor,
      strays: listing.hasUnnamedSource ? (before.strays ? "checked" : "new") : undefined,
      partial,
      listing: undefined,
      loading: undefined,
      changedFrom: undefined,
      permittedThroughout: undefined,
      lacksRows,
      listedAt: lacksRows ? before.listedAt : startedAt,
      // If no snapshot has shown this, the next visit finds out whose history is still arriving.
      syncing: before.syncing ?? (isUnweighed ? [null] : undefined),
    });
    return { save: this.#saving(keepsCursor ? {} : this.#caughtUp(startedAt, true)), isDone: !keepsCursor };
  }
}

export async function* readFeed(run: Run, feed: FeedId, task: FeedData, priority: Priority): Steps {
  const [state, block] = (await run.state.getMany([feedKey(feed), blockKey(feed.subject)])) as [
    FeedState?,
    Block?,
  ];
  // The feed has ended since this was asked for, or a deletion request has come that no visit has weighed yet.
  const isSelected = run.selection.has(feed);
  if (!state || (block && isSelected && state.permit?.requestedAtMs !== block.requestedAtMs)) return;
  if (!isSelected && !state.changedFrom) return;
  // A feed that has left the selection only loses rows. So at first does one under ended consent, or a record
  // that `apply` refuses would keep them.
  const onlyDeletes = !isSelected || (priority === "revocation" && state.changedFrom !== undefined);
  try {
    const reader = new FeedReader(run, feed, task, state, onlyDeletes);
    yield* reader.read(priority === "check");
    if (onlyDeletes) {
      if (isSelected) yield { changes: [], tasks: [feedTask("event", feed, task)] };
    } else if (reader.isUnsure) {
      // It may last, so it fails as one task, whose retries keep to the checks' share.
      if (priority === "check") throw listingIncomplete(feed, "unsure");
      yield { changes: [], tasks: [feedTask("check", feed, task)] };
    }
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    yield { changes: [{ type: "access_ended", ...feed, ...task.cause }], save: [[feedKey(feed), null]] };
  }
}
