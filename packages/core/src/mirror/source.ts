import type { Step } from "../catch-up/catch-up";
import type { FeedState } from "../catch-up/state";

/** A durable note that something needs reading. A later one with the same key replaces it. */
export interface Wake {
  /** What to read, in the source's own terms. */
  key: readonly string[];
  /** JSON that the read needs. */
  data?: unknown;
  /** Holds it back, for a provider whose writes show late. */
  afterMs?: number;
  /** Asks for a full comparison instead of a read. The mirror clears such a wake-up itself. */
  compare?: boolean;
}

/** A step of a mirror's read. Its changes and what it saves commit in one transaction. */
export interface MirrorStep<Change> extends Step<Change> {
  /** Rows that exist but could not be read. A comparison does not take them for gone. */
  present?: readonly (readonly string[])[];
  /** The keys of the wake-ups that this step finishes. */
  done?: readonly (readonly string[])[];
  /** The step saves only a note of what is about to be tried, which is no progress. */
  bookkeeping?: boolean;
}

/**
 * One piece of a pass.
 *
 * - `events`: read what the wake-ups point at. A normal end finishes them all; after an error, those
 *   not named in a step's `done` are tried again later.
 * - `catch_up`: read everything that changed since the saved position.
 * - `compare`: read every row. The first load is comparison 1. A comparison keeps its number until
 *   it ends normally, which asserts that it was complete.
 */
export type MirrorTask =
  { kind: "events"; wakes: readonly Wake[] } | { kind: "catch_up" } | { kind: "compare"; comparison: number };

/** What a read works with. */
export interface MirrorContext {
  /** The source's saved state. Keys that start with `"kept"` outlive a rebuild. */
  state: FeedState;
  /** Aborts when the pass runs out of time. The next pass repeats the task, so save progress on the way. */
  signal: AbortSignal;
}

/**
 * What a change does to the copy, so that the mirror can leave out those that do nothing.
 *
 * - `upsert`: skipped if `content` is what was last applied to the row.
 * - `delete`: skipped if the row was deleted already.
 * - `reset`: drops the rows below `group`. It must open a step that holds only it and its listing; the
 *   step is skipped if the copy equals that listing.
 * - `drop`: drops the rows below `group`, and is always applied.
 */
export type RowEffect =
  | { type: "upsert"; row: readonly string[]; content: string }
  | { type: "delete"; row: readonly string[] }
  | { type: "reset" | "drop"; group: readonly string[] };

/** What a mirror needs from a provider. Get one from a client's `source()`. */
export interface MirrorSource<Change, Event> {
  /** Names the provider, its environment and the feed. */
  identity(): readonly string[] | Promise<readonly string[]>;
  /** The wake-ups that an event calls for; none if it concerns another source or provider. */
  wakesFor(event: Event): readonly Wake[] | Promise<readonly Wake[]>;
  /** Does one task to the end, or throws. */
  read(task: MirrorTask, context: MirrorContext): AsyncIterable<MirrorStep<Change>>;
  /** Describes a change. */
  effectOf(change: Change): RowEffect;
  /** The change that deletes a row which a complete comparison did not see. Omit it if rows never vanish. */
  vanished?(row: readonly string[]): Change;
}
