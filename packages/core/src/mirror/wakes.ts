import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { Schedule, Timer } from "./schedule";
import type { Wake } from "./source";

interface WakeValue extends Timer {
  data?: unknown;
  compare?: boolean | undefined;
  /** Differs for each event, so that one which arrives during a read is not cleared with it. */
  nonce: string;
}

export interface StoredWake {
  key: string;
  stored: string;
  value: WakeValue;
}

/** The wake-ups of one mirror. Anyone may add one; a pass changes them by compare-and-set. */
export class Wakes {
  readonly #store: WrappedStore;
  readonly #prefix: string;

  constructor(store: WrappedStore, prefix: string) {
    this.#store = store;
    this.#prefix = prefix;
  }

  keyOf(parts: readonly string[]): string {
    return this.#prefix + encodeKey(parts);
  }

  writeFor({ key, data, compare, afterMs }: Wake, now: number, nonce: string): StateWrite {
    // An immediate wake-up carries no time, so that no difference between clocks can delay it.
    const value: WakeValue = { data, compare, dueAt: afterMs ? now + afterMs : 0, failures: 0, nonce };
    return { key: this.keyOf(key), value: encodeValue(value) };
  }

  forSource({ key, value }: StoredWake): Wake {
    return { key: decodeKey(key.slice(this.#prefix.length)), data: value.data };
  }

  async list(): Promise<StoredWake[]> {
    const wakes: StoredWake[] = [];
    for await (const page of statePages(this.#store, this.#prefix)) {
      for (const { key, value } of page) wakes.push({ key, stored: value, value: decodeValue(value) });
    }
    return wakes;
  }

  /** Gives each wake-up a new timer, or deletes it, unless an event has replaced it meanwhile. */
  async replace(wakes: readonly StoredWake[], timerFor?: (wake: Timer) => Timer): Promise<void> {
    if (wakes.length === 0) return;
    const writes = wakes.map(({ key, stored, value }) => ({
      key,
      value: timerFor ? encodeValue({ ...value, ...timerFor(value) }) : null,
      expect: stored,
    }));
    if ((await this.#store.writeState(writes)) || wakes.length === 1) return;
    const half = wakes.length >> 1;
    await this.replace(wakes.slice(0, half), timerFor);
    await this.replace(wakes.slice(half), timerFor);
  }
}

/** A hint waits for the comparison under way to end, since that may have passed its row already. */
export function wakeDueAt({ value }: StoredWake, schedule: Schedule): number {
  if (!value.compare) return value.dueAt;
  return schedule.phase === "idle" ? Math.max(value.dueAt, schedule.compareNotBefore) : Infinity;
}

export function nextDueAt(schedule: Schedule, wakes: readonly StoredWake[]): number {
  const timed = Math.min(schedule.catchUp.dueAt, schedule.compare.dueAt);
  return wakes.reduce((soonest, wake) => Math.min(soonest, wakeDueAt(wake, schedule)), timed);
}
