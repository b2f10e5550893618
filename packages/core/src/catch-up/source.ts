import type { RequestGate } from "../http/gate";
import type { SavedState, SavedValue } from "./state";

/** Names what a source reads. Saved state belongs to its `provider` and `feed`, at whatever address. */
export interface Identity {
  /** The provider's name. It is in stored keys, so never change it. */
  provider: string;
  /** Which data, such as a table's id. Give a function if only the credentials can tell. */
  feed: string | (() => Promise<string>);
  /** Where the API is now. It labels new state, and finds no old one. */
  address: string;
}

/** Something to read. A mirror stores its tasks, and a later one replaces an earlier one with the same key. */
export interface Task {
  /** What to read, in the source's own terms. */
  key: readonly string[];
  /** JSON that the read needs. It is stored, so it must hold no content. */
  data?: unknown;
  /** Holds it back for this long. */
  afterMs?: number;
}

/** The task that finds all that has changed. A catch-up does it once, and a mirror again and again. */
export const CHECK: Task = { key: ["check"] };

/** Changes, with the position that is reached once the caller has finished with them. */
export interface Step<Change> {
  /** The changes, in order. There may be none. */
  changes: Change[];
  /** Saved after the changes, all or nothing, and readable by the time the source is asked for its next step. */
  save?: readonly SavedValue[];
}

/** What a read works with. */
export interface ReadContext {
  /** What earlier steps saved. In a catch-up, a key must be read before it is saved. */
  state: SavedState;
  /** Stops the read. Give it to each request. */
  signal: AbortSignal | undefined;
  /** A mirror's share of the rate limit. Give it to each request. */
  gate?: RequestGate;
}

/** A provider's way of reading what changed. `createCatchUp` takes one, and `MirrorSource` adds to it. */
export interface Source<Change, Context = ReadContext, Yielded = Step<Change>> {
  /** Whose saved state it goes on from. */
  identity: Identity;
  /** Does one task to its end, or throws. It can be stopped after any step and called again. */
  read(task: Task, context: Context): AsyncIterable<Yielded>;
}
