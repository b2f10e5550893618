import type { MirrorContext, MirrorStep, SavedValue } from "@hooks/core/provider";
import { type Answer, LIVE_KEY, type Reader, Reading } from "../catch-up/read";
import type { Position } from "../catch-up/scan";
import { HISTORY_KEY, History, type SavedHistory } from "./history";
import { PartialRows, REREADING_KEY, type Rereading } from "./partial-rows";
import type { BottariMirrorChange } from "./source";
import { REREAD } from "./tasks";

export type RunStep = MirrorStep<BottariMirrorChange>;
export type Steps<Result = void> = AsyncGenerator<RunStep, Result>;

/** When a kind of read last began, and how long the next waits after that. */
export interface Rest {
  at: number;
  ms: number;
}

/** What a mirror saves about a data source, besides its positions. Times are on the mirror's clock. */
export interface Notes {
  /** Every edit from before this time has been read. */
  editsAt?: number | undefined;
  /** So has every trashing. */
  removalsAt?: number | undefined;
  comparedAt?: number | undefined;
  /** When a row that came without its content was last found to have gone. The copy may hold an old version. */
  partialGoneAt?: number;
  /** The requests that one scan of all live rows takes. */
  liveRequests?: number;
  /** When the trash last proved dearer to read than the live rows, or could not be read whole. */
  trashTooLargeAt?: number | undefined;
  /** A comparison has been asked for since the last one began. */
  comparisonWanted?: boolean;
  /** Events cannot bring the next comparison before this. */
  compareNotBefore?: number;
  read?: Rest;
  verify?: Rest;
}

const NOTES_KEY = ["notes"];

type Saved = [Notes?, Position?, SavedHistory?, Rereading?];

/** What one task works with. Tasks never run together, so the notes that it read stay true. */
export class Run {
  readonly reader: Reader;
  readonly context: MirrorContext;
  readonly reading: Reading;
  notes: Notes;
  /** Where reads by time go on from. There is none until the first load has begun. */
  readonly live: Position | undefined;
  /** When the last comparison began. There is none until the first load has ended. */
  readonly comparedAt: number | undefined;
  readonly partialRows: PartialRows;
  readonly #history: History;

  private constructor(reader: Reader, context: MirrorContext, [notes = {}, live, history, rereading]: Saved) {
    this.reader = reader;
    this.context = context;
    this.reading = new Reading(reader, context);
    this.notes = notes;
    this.live = live;
    this.comparedAt = live && (notes.comparedAt ?? context.lastComparedAt);
    this.partialRows = new PartialRows(context.state, rereading);
    this.#history = new History(context, history);
  }

  static async open(reader: Reader, context: MirrorContext): Promise<Run> {
    const saved = await context.state.getMany([NOTES_KEY, LIVE_KEY, HISTORY_KEY, REREADING_KEY]);
    return new Run(reader, context, saved as Saved);
  }

  get isComparisonDue(): boolean {
    return (
      this.comparedAt === undefined || this.context.now() - this.comparedAt >= this.context.compareIntervalMs
    );
  }

  /** A comparison counts a row without content as seen, so it proves nothing if such a row has gone since it began. */
  trustsComparison(startedAt: number | undefined): boolean {
    return startedAt !== undefined && startedAt >= (this.notes.partialGoneAt ?? -Infinity);
  }

  /** A step that saves notes, and claims what they now show. */
  noting(update: Notes, ...others: SavedValue[]): RunStep {
    this.notes = { ...this.notes, ...update };
    const { editsAt, removalsAt, comparedAt } = this.notes;
    const isLoaded = (comparedAt ?? this.comparedAt) !== undefined;
    const checkedAt =
      isLoaded && editsAt !== undefined && removalsAt !== undefined
        ? Math.min(editsAt, removalsAt)
        : undefined;
    const isComplete = checkedAt !== undefined && !this.partialRows.rereading;
    const compared = this.trustsComparison(comparedAt) && { comparedAt };
    return {
      changes: [],
      save: [[NOTES_KEY, this.notes], ...others],
      covered: isComplete ? { checkedAt, completeAt: checkedAt, ...compared } : { checkedAt },
    };
  }

  async stepFor(answer: Answer, ...save: SavedValue[]): Promise<RunStep> {
    const { changes, partialIds } = answer;
    const history = await this.#history.note(answer, this.comparedAt === undefined);
    return {
      changes: changes.map((change) =>
        change.type === "upsert"
          ? { ...change, isNew: true, backfill: history.ids.has(change.id) }
          : { ...change, reason: "trashed" },
      ),
      present: partialIds.map((id) => [id]),
      save: [...save, ...history.save, ...(await this.partialRows.note(answer))],
      tasks: partialIds.length > 0 ? [REREAD] : [],
    };
  }
}
