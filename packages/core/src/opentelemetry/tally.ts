import type { Attributes, ObservableCounter } from "@opentelemetry/api";

interface Series {
  count: number;
  labels: Attributes;
}

/** A tree with a level for each label, which is quicker than joining the values into one key. */
class Branch {
  series: Series | undefined;
  readonly #branches = new Map<string | undefined, Branch>();

  to(value: string | undefined): Branch {
    let branch = this.#branches.get(value);
    if (branch === undefined) {
      branch = new Branch();
      this.#branches.set(value, branch);
    }
    return branch;
  }
}

/**
 * A counter for the hot paths. It counts here and hands its totals over at each collection, since the SDK sorts
 * and serializes the labels of every `add`.
 */
export class Tally<Values extends (string | undefined)[]> {
  readonly #root = new Branch();
  readonly #series: Series[] = [];
  readonly #labelsOf: (...values: Values) => Attributes;

  constructor(counter: ObservableCounter, labelsOf: (...values: Values) => Attributes) {
    this.#labelsOf = labelsOf;
    counter.addCallback((result) => {
      for (const { count, labels } of this.#series) result.observe(count, labels);
    });
  }

  add(...values: Values): void {
    let branch = this.#root;
    for (const value of values) branch = branch.to(value);
    if (branch.series === undefined) {
      branch.series = { count: 0, labels: this.#labelsOf(...values) };
      this.#series.push(branch.series);
    }
    branch.series.count++;
  }
}
