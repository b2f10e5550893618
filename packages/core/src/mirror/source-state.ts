import { decodeValue, encodeValue, type SavedValue, statePages } from "../catch-up/state";
import type { StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { MirrorContext } from "./source";

type Stored = string | null;

const REMEMBERED_KEYS = 2000;

/**
 * A source's saved state, during one turn. Only the holder of the lease writes it, so recent values need no
 * query, and those of a step that changes no row can wait for the next commit.
 */
export class SourceState implements Readonly<MirrorContext["state"]> {
  readonly durable = true;
  readonly #store: WrappedStore;
  readonly #prefix: string;
  readonly #save: () => Promise<void>;
  readonly #unsaved = new Map<string, Stored>();
  /** A read is put here as it starts, so that its answer cannot replace a later write. */
  readonly #recent = new Map<string, Stored | Promise<Stored>>();

  /** `save` commits what is unsaved. */
  constructor(store: WrappedStore, prefix: string, save: () => Promise<void>) {
    this.#store = store;
    this.#prefix = prefix;
    this.#save = save;
  }

  async get<Value>(key: readonly string[]): Promise<Value | undefined> {
    return (await this.getMany<Value>([key]))[0];
  }

  async getMany<Value>(parts: readonly (readonly string[])[]): Promise<(Value | undefined)[]> {
    const keys = parts.map((each) => this.#prefix + encodeKey(each));
    const unknown = keys.filter((key) => !this.#unsaved.has(key) && !this.#recent.has(key));
    if (unknown.length > 0) {
      const reading = this.#store.readState(unknown);
      for (const [index, key] of unknown.entries())
        this.#recent.set(
          key,
          reading.then((values) => values[index] ?? null),
        );
    }
    const values = keys.map((key) => (this.#unsaved.has(key) ? this.#unsaved : this.#recent).get(key));
    this.#forgetOldest();
    return (await Promise.all(values)).map((value) => (value ? decodeValue<Value>(value) : undefined));
  }

  async *list<Value>(parts: readonly string[]): AsyncGenerator<[string[], Value]> {
    const prefix = this.#prefix + encodeKey(parts);
    if ([...this.#unsaved.keys()].some((key) => key.startsWith(prefix))) await this.#save();
    for await (const page of statePages(this.#store, prefix)) {
      for (const { key, value } of page)
        yield [decodeKey(key.slice(this.#prefix.length)), decodeValue(value)];
    }
  }

  get unsavedCount(): number {
    return this.#unsaved.size;
  }

  /** Takes values that the next commit is to save. */
  put(values: readonly SavedValue[]): void {
    for (const [parts, value] of values)
      this.#unsaved.set(this.#prefix + encodeKey(parts), encodeValue(value));
  }

  /** The writes for the unsaved values and for `more`. Call `done` once they have committed, before any `put`. */
  writesWith(more: readonly SavedValue[]): { writes: StateWrite[]; done(): void } {
    const written = new Map(this.#unsaved);
    for (const [parts, value] of more) written.set(this.#prefix + encodeKey(parts), encodeValue(value));
    return {
      writes: [...written].map(([key, value]) => ({ key, value })),
      done: () => {
        this.#unsaved.clear();
        for (const [key, value] of written) this.#recent.set(key, value);
        this.#forgetOldest();
      },
    };
  }

  #forgetOldest(): void {
    for (const key of this.#recent.keys()) {
      if (this.#recent.size <= REMEMBERED_KEYS) return;
      this.#recent.delete(key);
    }
  }
}
