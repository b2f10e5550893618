const MERGE_AFTER = 2000;

/** A map of text that can be listed in key order, without sorting everything for each listing. */
export class SortedText {
  readonly #values = new Map<string, string>();
  #sorted: string[] = [];
  #recent = new Set<string>();

  get(key: string): string | null {
    return this.#values.get(key) ?? null;
  }

  set(key: string, value: string | null): void {
    if (value === null) {
      this.#values.delete(key);
      this.#recent.delete(key);
      return;
    }
    if (!this.#values.has(key) && this.#sorted[this.#indexOf(key)] !== key) this.#recent.add(key);
    this.#values.set(key, value);
  }

  #indexOf(key: string): number {
    let [low, high] = [0, this.#sorted.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.#sorted[middle] as string) < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  keys(prefix: string, after: string, limit: number): string[] {
    if (this.#recent.size > MERGE_AFTER) {
      this.#sorted = this.#sorted
        .filter((key) => this.#values.has(key))
        .concat([...this.#recent])
        .sort();
      this.#recent = new Set();
    }
    const found: string[] = [];
    for (let i = this.#indexOf(after > prefix ? after : prefix); found.length < limit; i++) {
      const key = this.#sorted[i];
      if (!key?.startsWith(prefix)) break;
      if (key > after && this.#values.has(key)) found.push(key);
    }
    for (const key of this.#recent) if (key > after && key.startsWith(prefix)) found.push(key);
    return found.sort().slice(0, limit);
  }
}
