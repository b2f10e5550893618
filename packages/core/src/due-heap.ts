/** A binary heap that gives back values by time, and in order of arrival within one time. */
export class DueHeap<Value> {
  readonly #entries: { at: number; order: number; value: Value }[] = [];
  #arrivals = 0;

  #swapIfEarlier(child: number, parent: number): boolean {
    if (!this.#isEarlier(child, parent)) return false;
    const entries = this.#entries;
    [entries[child], entries[parent]] = [entries[parent] as never, entries[child] as never];
    return true;
  }

  #isEarlier(i: number, j: number): boolean {
    const [a, b] = [this.#entries[i], this.#entries[j]];
    return a !== undefined && b !== undefined && (a.at - b.at || a.order - b.order) < 0;
  }

  push(at: number, value: Value, order = this.#arrivals++): void {
    let index = this.#entries.push({ at, order, value }) - 1;
    while (index > 0 && this.#swapIfEarlier(index, (index - 1) >> 1)) index = (index - 1) >> 1;
  }

  /** The time of the earliest value. */
  get nextAt(): number | undefined {
    return this.#entries[0]?.at;
  }

  /** Removes the earliest value, if its time is at most `until`. */
  pop(until: number): Value | undefined {
    const first = this.#entries[0];
    if (first === undefined || first.at > until) return undefined;
    const last = this.#entries.pop() as typeof first;
    if (last !== first) this.#entries[0] = last;
    for (let parent = 0; ; ) {
      const left = 2 * parent + 1;
      const child = this.#isEarlier(left + 1, left) ? left + 1 : left;
      if (!this.#swapIfEarlier(child, parent)) return first.value;
      parent = child;
    }
  }
}
