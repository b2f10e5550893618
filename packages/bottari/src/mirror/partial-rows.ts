import type { MirrorContext, SavedValue } from "@hooks/core/provider";
import type { Answer } from "../catch-up/read";
import type { Position } from "../catch-up/scan";

/** Where a row came without its content, and during which rereading. */
export interface Sighting {
  from: number;
  round: number;
}

/** It is saved for as long as any row may still be partial. */
export interface Rereading {
  round: number;
  /** Where the round goes on, until it has ended. */
  position?: Position | undefined;
}

export const REREADING_KEY = ["rereading"];
const SIGHTINGS_KEY = ["partial"];
export const sightingKey = (id: string): string[] => [...SIGHTINGS_KEY, id];

/** Remembers the rows that came without their content, because reads by time move past them. */
export class PartialRows {
  rereading: Rereading | undefined;
  readonly #state: MirrorContext["state"];

  constructor(state: MirrorContext["state"], rereading: Rereading | undefined) {
    this.#state = state;
    this.rereading = rereading;
  }

  saving(rereading: Rereading | undefined): SavedValue {
    this.rereading = rereading;
    return [REREADING_KEY, rereading ?? null];
  }

  /** What to save with an answer's step. */
  async note({ changes, partialIds, from }: Answer): Promise<SavedValue[]> {
    const keys = this.rereading ? changes.map(({ id }) => sightingKey(id)) : [];
    const sightings = keys.length > 0 ? await this.#state.getMany(keys) : [];
    const save = keys.filter((_, index) => sightings[index]).map((key): SavedValue => [key, null]);
    if (partialIds.length === 0) return save;
    const { round } = this.rereading ?? { round: 0 };
    if (!this.rereading) save.push(this.saving({ round }));
    for (const id of partialIds) save.push([sightingKey(id), { from, round } satisfies Sighting]);
    return save;
  }

  /** The rows that are still partial, the oldest first. */
  async list(): Promise<(Sighting & { id: string })[]> {
    const rows: (Sighting & { id: string })[] = [];
    for await (const [[, id = ""], sighting] of this.#state.list<Sighting>(SIGHTINGS_KEY))
      rows.push({ id, ...sighting });
    return rows.sort((a, b) => a.from - b.from);
  }
}
