import type { MirrorContext, SavedValue } from "@hooks/core/provider";
import type { Answer } from "../catch-up/read";

export interface SavedHistory {
  /** The rows of the first load's latest answer. Only the next step can tell which of them the copy took. */
  latest: string[];
  /** Some row has been saved as late. */
  hasLate: boolean;
}

export const HISTORY_KEY = ["history"];
const lateKey = (id: string): string[] => ["late-history", id];

/** Remembers the rows that the first load saw and the copy did not get. They are history whichever read brings them. */
export class History {
  readonly #context: MirrorContext;
  #saved: SavedHistory;

  constructor(context: MirrorContext, saved: SavedHistory = { latest: [], hasLate: false }) {
    this.#context = context;
    this.#saved = saved;
  }

  async #notHeld(ids: string[]): Promise<string[]> {
    const held = await this.#context.copy.holds(ids.map((id) => [id]));
    return ids.filter((_, index) => held[index] !== "yes");
  }

  /** Gives the ids that are history among an answer's rows, and what to save with its step. */
  async note(
    { changes, partialIds }: Answer,
    isLoading: boolean,
  ): Promise<{ ids: Set<string>; save: SavedValue[] }> {
    const { latest, hasLate } = this.#saved;
    const upserted = changes.filter(({ type }) => type === "upsert").map(({ id }) => id);
    const newlyLate = await this.#notHeld(latest);
    const save = newlyLate.map((id): SavedValue => [lateKey(id), true]);
    this.#saved = {
      latest: isLoading ? [...upserted, ...partialIds] : [],
      hasLate: hasLate || newlyLate.length > 0,
    };
    if (isLoading || latest.length > 0) save.push([HISTORY_KEY, this.#saved]);
    if (isLoading) return { ids: new Set(upserted), save };

    const marks = hasLate ? await this.#context.state.getMany(upserted.map(lateKey)) : [];
    const late = upserted.filter((_, index) => marks[index]);
    const ids = new Set([...newlyLate, ...(await this.#notHeld(late))]);
    for (const id of late) if (!ids.has(id)) save.push([lateKey(id), null]);
    return { ids, save };
  }
}
