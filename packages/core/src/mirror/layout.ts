import { decodeValue } from "../catch-up/state";
import { encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import { firstSchedule, type Schedule } from "./schedule";

/** Where one mirror keeps things. `rows`, `source` and `wakes` are prefixes. */
export type Layout = Record<
  "root" | "lease" | "schedule" | "lastEvent" | "rows" | "source" | "wakes",
  string
>;

export function layoutOf(name: string, identity: readonly string[]): Layout {
  const root = encodeKey(["mirror", name, ...identity]);
  return {
    root,
    // Two parts, which neither an event's claim nor a key of `once` has.
    lease: encodeKey(["mirror", root]),
    schedule: `${root}schedule/`,
    lastEvent: `${root}event/`,
    rows: `${root}rows/`,
    source: `${root}source/`,
    wakes: `${root}wakes/`,
  };
}

export interface LastEvent {
  at: number;
  nonce: string;
}

export async function readOverview(
  store: WrappedStore,
  layout: Layout,
): Promise<{ schedule: Schedule; lastEvent: LastEvent | undefined }> {
  const [schedule, lastEvent] = await store.readState([layout.schedule, layout.lastEvent]);
  return {
    schedule: schedule ? decodeValue(schedule) : firstSchedule(),
    lastEvent: lastEvent ? decodeValue(lastEvent) : undefined,
  };
}
