interface Entry<Value> {
  at: number;
  order: number;
  value: Value;
}

function isEarlier<Value>(a: Entry<Value> | undefined, b: Entry<Value> | undefined): boolean {
  return a !== undefined && b !== undefined && (a.at < b.at || (a.at === b.at && a.order < b.order));
}

/** A binary heap that gives back values by time, and in order of arrival within one time. */
export class DueHeap<Value> {
  readonly #entries: Entry<Value>[] = [];
  #arrivals = 0;

  push(at: number, value: Value, order = this.#arrivals++): void {
    const entries = this.#entries;
    const entry = { at, order, value };
    let gap = entries.length;
    while (gap > 0 && isEarlier(entry, entries[(gap - 1) >> 1])) {
      entries[gap] = entries[(gap - 1) >> 1] as Entry<Value>;
      gap = (gap - 1) >> 1;
    }
    entries[gap] = entry;
  }

  /** The time of the earliest value. */
  get nextAt(): number | undefined {
    return this.#entries[0]?.at;
  }

  /** Removes the earliest value, if its time is at most `until`. */
  pop(until: number): Value | undefined {
    const entries = this.#entries;
    const first = entries[0];
    if (first === undefined || first.at > until) return undefined;
    const last = entries.pop() as Entry<Value>;
    if (last === first) return first.value;
    let gap = 0;
    for (let child = 1; child < entries.length; child = 2 * gap + 1) {
      if (isEarlier(entries[child + 1], entries[child])) child++;
      if (!isEarlier(entries[child], last)) break;
      entries[gap] = entries[child] as Entry<Value>;
      gap = child;
    }
    entries[gap] = last;
    return first.value;
  }
}
