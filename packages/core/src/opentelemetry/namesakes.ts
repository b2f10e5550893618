import type { Watched } from "../observe/observer";

/** What was dropped is read until it is collected, so a busy server must not add one for each request. */
const MOST_HELD_WEAKLY = 100;

/** The inboxes, mirrors or groups that share a name. Of those that the application drops, only the newest is kept. */
export class Namesakes {
  readonly since = Date.now();
  readonly #references = new Set<WeakRef<Watched>>();
  /** Held strongly, so that an inbox made for every request has gauges between requests. */
  #newest: Watched | undefined;

  get isEmpty(): boolean {
    return this.#newest === undefined && this.#references.size === 0;
  }

  /** Gives the function that removes it. */
  add(watched: Watched): () => void {
    const reference = new WeakRef(watched);
    if (this.#references.size < MOST_HELD_WEAKLY) this.#references.add(reference);
    this.#newest = watched;
    return () => {
      this.#references.delete(reference);
      if (this.#newest === watched) this.#newest = undefined;
    };
  }

  /** Also forgets those that were collected. `add` does not, since each `deref` puts collection off. */
  live(): Watched[] {
    const live = new Set(this.#newest ? [this.#newest] : []);
    for (const reference of this.#references) {
      const watched = reference.deref();
      if (watched) live.add(watched);
      else this.#references.delete(reference);
    }
    return [...live];
  }
}
