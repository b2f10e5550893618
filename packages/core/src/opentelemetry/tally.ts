import type { Attributes, Meter } from "@opentelemetry/api";

/** Counted here and handed over at each collection, since the SDK sorts and serializes the labels of every `add`. */
export class EventCounts {
  readonly #series = new Map<string, { count: number; labels: Attributes }>();

  constructor(meter: Meter) {
    meter
      .createObservableCounter("hooks.events", { unit: "{event}", description: "What happened to events." })
      .addCallback((result) => {
        for (const { count, labels } of this.#series.values()) result.observe(count, labels);
      });
  }

  add(name: string, outcome: string, eventType: string | undefined): void {
    const key = `${outcome} ${eventType} ${name}`;
    const series = this.#series.get(key);
    if (series) {
      series.count++;
      return;
    }
    const labels = {
      "hooks.name": name,
      "hooks.outcome": outcome,
      ...(eventType && { "hooks.event.type": eventType }),
    };
    this.#series.set(key, { count: 1, labels });
  }
}
