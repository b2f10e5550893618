import { asciiJson, parseJson } from "../encoding/json";
import { HooksError } from "../errors/hooks-error";
import type { StateEntry, StateWrite } from "../store/contract";
import { assertReadable } from "../store/errors";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";

const FORMAT_VERSION = 1;
const LIST_PAGE_SIZE = 1000;

/** A key and the JSON value to save under it, or `null` to delete it. */
export type SavedValue = readonly [key: readonly string[], value: unknown];

/** What a source saved on earlier steps and runs. Keys are lists of strings, private to that source. */
export interface SavedState {
  /** `false` when there is no store, and nothing outlives this run. */
  readonly durable: boolean;
  /** Reads one value. */
  get<Value>(key: readonly string[]): Promise<Value | undefined>;
  /** Reads every entry at or below a key, in a stable order. */
  list<Value>(prefix: readonly string[]): AsyncIterable<[key: string[], value: Value]>;
}

export function encodeValue(value: unknown): string | null {
  return value === null ? null : asciiJson(JSON.stringify([FORMAT_VERSION, value]));
}

export function decodeValue<Value>(stored: string): Value {
  const parsed = parseJson(stored);
  if (!Array.isArray(parsed)) {
    throw new HooksError(
      "store_version",
      "Saved state is not in a format of ours. Forget it to start again.",
    );
  }
  assertReadable("Saved state", parsed[0], FORMAT_VERSION);
  return parsed[1];
}

export async function* statePages(
  store: WrappedStore,
  prefix: string,
  after = "",
): AsyncGenerator<StateEntry[]> {
  for (let from = after; ; ) {
    const page = await store.listState(prefix, from, LIST_PAGE_SIZE);
    if (page.length > 0) yield page;
    if (page.length < LIST_PAGE_SIZE) return;
    from = (page.at(-1) as StateEntry).key;
  }
}

export async function deleteState(store: WrappedStore, prefix: string): Promise<void> {
  for await (const page of statePages(store, prefix)) {
    await store.writeState(page.map(({ key }) => ({ key, value: null })));
  }
}

/** One run's view of the state under a prefix. It remembers what it read, to compare and set against. */
export class StateView implements SavedState {
  readonly #store: WrappedStore | undefined;
  readonly #prefix: string;
  readonly #seen = new Map<string, string | null>();

  constructor(store: WrappedStore | undefined, prefix: string) {
    this.#store = store;
    this.#prefix = prefix;
  }

  get durable(): boolean {
    return this.#store !== undefined;
  }

  async get<Value>(parts: readonly string[]): Promise<Value | undefined> {
    const key = this.#prefix + encodeKey(parts);
    const store = this.#store;
    if (store && !this.#seen.has(key)) {
      const [value = null] = await store.readState([key]);
      if (!this.#seen.has(key)) this.#seen.set(key, value);
    }
    const stored = this.#seen.get(key);
    return stored ? decodeValue(stored) : undefined;
  }

  async *list<Value>(parts: readonly string[]): AsyncGenerator<[string[], Value]> {
    const prefix = this.#prefix + encodeKey(parts);
    const pages = this.#store
      ? statePages(this.#store, prefix)
      : [[...this.#seen].filter(([key]) => key.startsWith(prefix)).map(([key, value]) => ({ key, value }))];
    for await (const page of pages) {
      for (const { key, value } of page) {
        if (!this.#seen.has(key)) this.#seen.set(key, value);
        const stored = this.#seen.get(key);
        if (stored) yield [decodeKey(key.slice(this.#prefix.length)), decodeValue(stored)];
      }
    }
  }

  /** Turns a step's values into writes, leaving out those that change nothing. The last of a key wins. */
  writesFor(values: readonly SavedValue[] = []): StateWrite[] {
    const latest = new Map(
      values.map(([parts, value]) => [this.#prefix + encodeKey(parts), encodeValue(value)]),
    );
    return [...latest]
      .map(([key, value]) => ({ key, value, expect: this.#seen.get(key) }))
      .filter(({ value, expect }) => value !== expect);
  }

  /** Records writes that have been committed. */
  remember(writes: readonly StateWrite[]): void {
    for (const { key, value } of writes) this.#seen.set(key, value);
  }
}
