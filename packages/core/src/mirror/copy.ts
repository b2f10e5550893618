import { platform } from "#platform";
import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { StateWrite } from "../store/contract";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { Plan } from "./plan";
import type { CopyView, MirrorStep, RowEffect, RowKey, UnseenRow } from "./source";
import { deleteUnchanged } from "./wakes";

/** What a row was last given, the latest mark when it was last seen, and the first listing to miss it since. */
type Fingerprint = [digest: string, seenAt: number, tag?: string | null, missedBy?: number];

/** 132 bits of the digest. */
const DIGEST_LENGTH = 22;
/** The copy may hold the row, in any version. */
const UNKNOWN = "?";
/** The same, of a row that the copy has never been known to hold. */
const UNKNOWN_AND_NEW = "+";
/** Release 0.1.0 keeps these in place of a digest, for a deleted row and for a group. */
const NO_ROW = new Set(["deleted", "listed"]);

export interface Difference<Change> {
  /** The changes that would do something. */
  changes: Change[];
  /** Records the step, once the copy has those changes. */
  writes: StateWrite[];
  /** Records that the copy may or may not have them. */
  doubts(): StateWrite[];
}

/** A short hash, for saved state that must tell whether some content has changed without holding it. */
export async function digestOf(content: string): Promise<string> {
  return (await platform.digest(content)).slice(0, DIGEST_LENGTH);
}

function heldIn(value: string | null | undefined): Fingerprint | undefined {
  const fingerprint = value ? decodeValue<Fingerprint>(value) : undefined;
  return fingerprint && !NO_ROW.has(fingerprint[0]) ? fingerprint : undefined;
}

/** A stored fingerprint that no longer vouches for the row's content. */
export function withUnknownContent(value: string): string | null {
  const held = heldIn(value);
  return held ? encodeValue([UNKNOWN, 0, held[2]] satisfies Fingerprint) : null;
}

/** The mirror's record of what the copy holds. Only the holder of the lease uses it. */
export class Copy<Change> implements CopyView {
  readonly #store: WrappedStore;
  readonly #prefix: string;
  readonly #plan: Pick<Plan, "mark">;
  readonly #effectOf: (change: Change) => RowEffect;
  readonly #isSetAside: (row: RowKey) => boolean;

  constructor(
    store: WrappedStore,
    prefix: string,
    plan: Pick<Plan, "mark">,
    { effectOf, isSetAside }: { effectOf(change: Change): RowEffect; isSetAside(row: RowKey): boolean },
  ) {
    this.#store = store;
    this.#prefix = prefix;
    this.#plan = plan;
    this.#effectOf = effectOf;
    this.#isSetAside = isSetAside;
  }

  #keyOf(row: RowKey): string {
    return this.#prefix + encodeKey(row);
  }

  newMark(): number {
    return ++this.#plan.mark;
  }

  async holds(rows: readonly RowKey[]): Promise<("yes" | "no" | "doubtful")[]> {
    if (rows.length === 0) return [];
    const values = await this.#store.readState(rows.map((row) => this.#keyOf(row)));
    return rows.map((row, index) => {
      const held = heldIn(values[index]);
      if (held === undefined) return "no";
      const [digest, , , missedBy] = held;
      const isKnown = digest !== UNKNOWN && digest !== UNKNOWN_AND_NEW;
      return isKnown && missedBy === undefined && !this.#isSetAside(row) ? "yes" : "doubtful";
    });
  }

  async *unseen(
    group: RowKey,
    mark: number,
    after = "",
  ): AsyncGenerator<{ rows: UnseenRow[]; next: string }> {
    for await (const page of statePages(this.#store, this.#keyOf(group), after && this.#prefix + after)) {
      const rows: UnseenRow[] = [];
      const leftovers = [];
      let next = "";
      for (const entry of page) {
        next = entry.key.slice(this.#prefix.length);
        const held = heldIn(entry.value);
        if (held === undefined) leftovers.push(entry);
        else if (held[1] < mark)
          rows.push({
            row: decodeKey(next),
            tag: held[2] ?? undefined,
            missedBefore: (held[3] ?? mark) < mark,
          });
      }
      await deleteUnchanged(this.#store, leftovers);
      yield { rows, next };
    }
  }

  async #read(rows: string[], groups: string[]): Promise<Map<string, string>> {
    const stored = new Map<string, string>();
    const loose = [...new Set(rows)].filter((row) => !groups.some((group) => row.startsWith(group)));
    const values = loose.length > 0 ? await this.#store.readState(loose) : [];
    for (const [index, value] of values.entries())
      if (value !== null) stored.set(loose[index] as string, value);
    for (const group of groups) {
      for await (const page of statePages(this.#store, group))
        for (const { key, value } of page) stored.set(key, value);
    }
    return stored;
  }

  /** Works out what a step would change. */
  async differenceOf({ changes, present = [], missed }: MirrorStep<Change>): Promise<Difference<Change>> {
    const effects = changes.map((change) => {
      const effect = this.#effectOf(change);
      return { change, effect, key: this.#keyOf(effect.type === "drop" ? effect.group : effect.row) };
    });
    const presentKeys = present.map((row) => this.#keyOf(row));
    const missedKeys = missed?.rows.map((row) => this.#keyOf(row)) ?? [];
    const stored = await this.#read(
      [
        ...effects.flatMap(({ effect, key }) => (effect.type === "drop" ? [] : key)),
        ...presentKeys,
        ...missedKeys,
      ],
      effects.flatMap(({ effect, key }) => (effect.type === "drop" ? key : [])),
    );
    const { mark } = this.#plan;
    const updated = new Map<string, Fingerprint | undefined>();
    const held = (key: string): Fingerprint | undefined =>
      updated.has(key) ? updated.get(key) : heldIn(stored.get(key));
    const kept: Change[] = [];
    const changed = new Set<string>();

    for (const key of presentKeys) {
      const before = held(key);
      if (before) updated.set(key, [before[0], mark, before[2]]);
    }
    for (const key of missedKeys) {
      const before = held(key);
      if (before) updated.set(key, [before[0], before[1], before[2], before[3] ?? missed?.mark]);
    }
    for (const { change, effect, key } of effects) {
      if (effect.type === "drop") {
        for (const row of [...stored.keys(), ...updated.keys()]) {
          if (!row.startsWith(key)) continue;
          updated.set(row, undefined);
          changed.add(row);
        }
        kept.push(change);
        continue;
      }
      const before = held(key)?.[0];
      if (effect.type === "delete") {
        if (before === undefined) continue;
        updated.set(key, undefined);
        kept.push(change);
      } else {
        const digest = await digestOf(effect.content);
        updated.set(key, effect.tag === undefined ? [digest, mark] : [digest, mark, effect.tag]);
        if (digest === before) continue;
        kept.push({ ...change, isNew: before === undefined || before === UNKNOWN_AND_NEW });
      }
      changed.add(key);
    }

    return {
      changes: kept,
      writes: [...updated]
        .map(([key, fingerprint]) => ({ key, value: encodeValue(fingerprint ?? null) }))
        .filter(({ key, value }) => value !== (stored.get(key) ?? null)),
      doubts: () =>
        [...changed].map((key) => {
          const [digest, ...rest] = heldIn(stored.get(key)) ?? [UNKNOWN_AND_NEW, mark, updated.get(key)?.[2]];
          return { key, value: encodeValue([digest === UNKNOWN_AND_NEW ? digest : UNKNOWN, ...rest]) };
        }),
    };
  }
}
