import { encodeKey } from "../store/keys";

/**
 * Where one mirror keeps things. Replicas of release 0.1.0 use the same `lease`, `lastEvent`, `rows` and
 * `source`, so that during a rolling deploy both releases take turns at one copy.
 */
export interface Layout {
  root: string;
  lease: string;
  plan: string;
  /** What `status()` shows of the failing tasks. */
  failing: string;
  budget: string;
  lastEvent: string;
  /** Release 0.1.0's plan. It is read once, and otherwise left to that release. */
  oldSchedule: string;
  // The rest are prefixes.
  rows: string;
  source: string;
  tasks: string;
  /** Where events leave tasks. Release 0.1.0 does not look here. */
  wakes: string;
  /** Covers `wakes` and the `wakes/` that release 0.1.0 writes to. */
  allWakes: string;
}

export function layoutOf(root: string): Layout {
  return {
    root,
    // Two parts, which neither an event's claim nor a key of `once` has.
    lease: encodeKey(["mirror", root]),
    plan: `${root}plan/`,
    failing: `${root}failing/`,
    budget: `${root}budget/`,
    lastEvent: `${root}event/`,
    oldSchedule: `${root}schedule/`,
    rows: `${root}rows/`,
    source: `${root}source/`,
    tasks: `${root}tasks/`,
    wakes: `${root}wakes.2/`,
    allWakes: `${root}wakes`,
  };
}
