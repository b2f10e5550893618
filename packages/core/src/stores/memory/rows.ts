import type { StoredEvent } from "../../store/contract";
import type { DueHeap } from "../../time/due-heap";

export interface Row {
  key: string;
  status: StoredEvent["status"];
  /** The end of the lease, the next attempt, or the expiry of a completed id. */
  dueAt: number;
  token?: string | undefined;
  /** Nothing can be rolled back here, so nobody may take a claim while its transaction runs. */
  locked?: boolean;
  /** Counts changes. A heap entry made before the last one is stale. */
  revision: number;
  event?: HeldBody | undefined;
}

export interface HeldBody extends Omit<StoredEvent, "key" | "status"> {
  queue: string;
  tenant: string;
  orderKey: string | null;
  arrival: number;
}

export type Timeline = DueHeap<[row: Row, revision: number]>;

/** Removes the earliest row that is due by `until`, and the stale entries before it. */
export function next(timeline: Timeline, until: number): Row | undefined {
  for (let entry = timeline.pop(until); entry; entry = timeline.pop(until)) {
    if (entry[0].revision === entry[1]) return entry[0];
  }
  return undefined;
}
