const LARGEST_BLOCK = 512;

/** The index of the first item that `isBefore` refuses, in a list where those that it accepts come first. */
function firstNot<Item>(items: readonly Item[], isBefore: (item: Item) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle] as Item)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A map of text that can be listed in key order. Its keys are kept in sorted blocks, none of them empty. */
export class SortedText {
  readonly #values = new Map<string, string>();
  readonly #blocks: string[][] = [];

  get(key: string): string | null {
    return this.#values.get(key) ?? null;
  }

  set(key: string, value: string | null): void {
    const wasThere = this.#values.has(key);
    if (value === null) this.#values.delete(key);
    else this.#values.set(key, value);
    if (wasThere === (value !== null)) return;

    if (this.#blocks.length === 0) this.#blocks.push([]);
    const [at, index] = this.#placeOf(key);
    const block = this.#blocks[at] as string[];
    if (wasThere) block.splice(index, 1);
    else block.splice(index, 0, key);
    if (block.length === 0) this.#blocks.splice(at, 1);
    if (block.length > LARGEST_BLOCK) this.#blocks.splice(at + 1, 0, block.splice(LARGEST_BLOCK / 2));
  }

  /** The block in which a key is or belongs, and its index there. */
  #placeOf(key: string): [number, number] {
    const at = Math.max(0, firstNot(this.#blocks, ([first = ""]) => first <= key) - 1);
    return [at, firstNot(this.#blocks[at] ?? [], (each) => each < key)];
  }

  keys(prefix: string, after: string, limit: number): string[] {
    const found: string[] = [];
    for (
      let [at, index] = this.#placeOf(after > prefix ? after : prefix);
      at < this.#blocks.length;
      at++, index = 0
    ) {
      for (const block = this.#blocks[at] as string[]; index < block.length; index++) {
        const key = block[index] as string;
        if (found.length === limit || !key.startsWith(prefix)) return found;
        if (key > after) found.push(key);
      }
    }
    return found;
  }
}
