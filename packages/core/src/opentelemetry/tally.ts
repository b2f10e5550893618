import type { Attributes, ObservableCounter } from "@opentelemetry/api";

/**
 * A counter for the hot paths. It counts here and hands its totals over at each collection, since the SDK sorts
 * and serializes the labels of every `add`.
 */
export class Tally {
  readonly #series = new Map<string, { count: number; labels: Attributes }>();

  constructor(counter: ObservableCounter) {
    counter.addCallback((result) => {
      for (const { count, labels } of this.#series.values()) result.observe(count, labels);
    });
  }

  /** Adds one to the series that `key` stands for. */
  add(key: string, labels: () => Attributes): void {
    const series = this.#series.get(key);
    if (series) series.count++;
    else this.#series.set(key, { count: 1, labels: labels() });
  }
}
