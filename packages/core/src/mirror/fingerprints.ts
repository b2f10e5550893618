import { platform } from "#platform";
import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { MirrorSource, MirrorStep } from "./source";

/** What was last applied to a row, and the last comparison that saw it. */
type Fingerprint = [digest: string, comparison: number];

const DELETED = "deleted";
/** Stands at a group's own key once it has been reset, so that its first reset is always applied. */
const LISTED = "listed";
/** 132 bits of the digest. */
const DIGEST_LENGTH = 22;

export interface Filtered<Change> {
  changes: Change[];
  writes: StateWrite[];
}

interface Effect<Change> {
  change: Change;
  type: "upsert" | "delete" | "reset" | "drop";
  key: string;
  digest: string;
}

/** The mirror's record of what the copy holds. Only the holder of the lease uses it. */
export class Fingerprints<Change> {
  readonly #store: WrappedStore;
  readonly #prefix: string;
  readonly #source: MirrorSource<Change, never>;

  constructor(store: WrappedStore, prefix: string, source: MirrorSource<Change, never>) {
    this.#store = store;
    this.#prefix = prefix;
    this.#source = source;
  }

  async #describe(changes: readonly Change[]): Promise<Effect<Change>[]> {
    const effects: Effect<Change>[] = [];
    for (const change of changes) {
      const effect = this.#source.effectOf(change);
      const key = this.#prefix + encodeKey("row" in effect ? effect.row : effect.group);
      const hashed = effect.type === "upsert" ? platform.digest(effect.content) : DELETED;
      const digest = (typeof hashed === "string" ? hashed : await hashed).slice(0, DIGEST_LENGTH);
      effects.push({ change, type: effect.type, key, digest });
    }
    return effects;
  }

  async #read(rows: string[], groups: string[]): Promise<Map<string, string>> {
    const held = new Map<string, string>();
    const unlisted = rows.filter((row) => !groups.some((group) => row.startsWith(group)));
    const values = unlisted.length > 0 ? await this.#store.readState(unlisted) : [];
    values.forEach((value, index) => {
      if (value !== null) held.set(unlisted[index] as string, value);
    });
    for (const group of groups) {
      for await (const page of statePages(this.#store, group))
        for (const { key, value } of page) held.set(key, value);
    }
    return held;
  }

  /** Leaves out the changes that would do nothing, and gives the writes that record the rest. */
  async filter({ changes, present = [] }: MirrorStep<Change>, comparison: number): Promise<Filtered<Change>> {
    // Without a sweep there is no need to rewrite each row at each comparison.
    const stamp = this.#source.vanished ? comparison : 0;
    const effects = await this.#describe(changes);
    const isGroup = ({ type }: Effect<Change>): boolean => type === "reset" || type === "drop";
    const presentKeys = present.map((row) => this.#prefix + encodeKey(row));
    const held = await this.#read(
      effects
        .filter((effect) => !isGroup(effect))
        .map(({ key }) => key)
        .concat(presentKeys),
      effects.filter(isGroup).map(({ key }) => key),
    );
    const before = new Map([...held].map(([key, value]) => [key, decodeValue<Fingerprint>(value)[0]]));
    const after = new Map(before);
    const seen = new Set(presentKeys);
    let kept: Change[] = [];
    for (const effect of effects) {
      const { change, type, key, digest } = effect;
      seen.add(key);
      if (isGroup(effect)) {
        for (const row of after.keys()) if (row.startsWith(key)) after.delete(row);
        if (type === "reset") after.set(key, LISTED);
      } else if (after.get(key) === digest) {
        continue;
      } else {
        after.set(key, digest);
      }
      kept.push(change);
    }
    if (effects[0]?.type === "reset" && holdSameRows(before, after)) kept = [];

    const writes: StateWrite[] = [];
    for (const key of before.keys()) if (!after.has(key)) writes.push({ key, value: null });
    for (const [key, digest] of after) {
      const value = encodeValue([digest, stamp] satisfies Fingerprint);
      if (seen.has(key) && value !== held.get(key)) writes.push({ key, value });
    }
    return { changes: kept, writes };
  }

  /** Finds, a page at a time, the rows that a complete comparison did not see. */
  async *sweep(comparison: number, after: string): AsyncGenerator<Filtered<Change> & { sweptTo: string }> {
    const source = this.#source;
    if (source.vanished === undefined) return;
    for await (const page of statePages(this.#store, this.#prefix, after)) {
      const step = { changes: [] as Change[], writes: [] as StateWrite[], sweptTo: "" };
      for (const { key, value } of page) {
        step.sweptTo = key;
        const [digest, seenIn] = decodeValue<Fingerprint>(value);
        if (seenIn >= comparison) continue;
        step.writes.push({ key, value: null });
        if (digest === DELETED || digest === LISTED) continue;
        step.changes.push(source.vanished(decodeKey(key.slice(this.#prefix.length))));
      }
      yield step;
    }
  }
}

function holdSameRows(before: Map<string, string>, after: Map<string, string>): boolean {
  const covers = (a: Map<string, string>, b: Map<string, string>): boolean =>
    [...a].every(([key, digest]) => digest === DELETED || b.get(key) === digest);
  return covers(before, after) && covers(after, before);
}
