import type { Task } from "../catch-up/source";
import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { StateEntry, StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { Layout } from "./layout";
import type { LastEvent } from "./plan";

/** A task that an event left. Anyone may write one; the writer moves it into the queue. */
interface WakeValue {
  data?: unknown;
  dueAt: number;
  /** When the event arrived. Release 0.1.0 left it out. */
  at?: number;
  /** Differs for each event, so that one which arrives during the move is not cleared with it. */
  nonce: string;
}

export interface Wake extends WakeValue {
  key: string[];
  stored: StateEntry;
}

export function wakeWrites(layout: Layout, tasks: readonly Task[], at: number): StateWrite[] {
  const nonce = crypto.randomUUID();
  const wakes = tasks.map(({ key, data, afterMs }) => ({
    key: layout.wakes + encodeKey(key),
    // An immediate one carries no time, so that no difference between clocks can delay it.
    value: encodeValue({ data, dueAt: afterMs ? at + afterMs : 0, at, nonce } satisfies WakeValue),
  }));
  return [...wakes, { key: layout.lastEvent, value: encodeValue({ at, nonce } satisfies LastEvent) }];
}

export async function* wakePages(store: WrappedStore, layout: Layout): AsyncGenerator<Wake[]> {
  for await (const page of statePages(store, layout.allWakes)) {
    yield page.map((stored) => ({
      ...decodeValue<WakeValue>(stored.value),
      key: decodeKey(stored.key.slice(layout.root.length)).slice(1),
      stored,
    }));
  }
}

/** Deletes each entry, unless it has been replaced since it was read. */
export async function deleteUnchanged(store: WrappedStore, entries: readonly StateEntry[]): Promise<void> {
  if (entries.length === 0) return;
  const writes = entries.map(({ key, value }) => ({ key, value: null, expect: value }));
  if ((await store.writeState(writes)) || entries.length === 1) return;
  const half = entries.length >> 1;
  await deleteUnchanged(store, entries.slice(0, half));
  await deleteUnchanged(store, entries.slice(half));
}
