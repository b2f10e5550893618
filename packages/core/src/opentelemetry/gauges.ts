import {
  type BatchObservableResult,
  type MeterProvider,
  metrics,
  type ObservableGauge,
} from "@opentelemetry/api";
import { type ErrorSummary, summarizeError } from "../errors/redact";
import type { Watched } from "../observe/observer";
import { SCOPE } from "./attributes";
import { Namesakes } from "./namesakes";
import { GAUGES, type Readings, read } from "./readings";

type WatchList = Map<string, Namesakes>;

/** Apart from any provider, since the global one is a stand-in until the SDK starts. */
const watchedGlobally: WatchList = new Map();
const watchedBy = new WeakMap<MeterProvider, WatchList>();

/** Gives the function that ends the watch. */
export function watch(watched: Watched, provider: MeterProvider | undefined): () => void {
  const list: WatchList = provider ? (watchedBy.get(provider) ?? new Map()) : watchedGlobally;
  if (provider) watchedBy.set(provider, list);
  const key = `${watched.type} ${watched.name}`;
  const namesakes = list.get(key) ?? new Namesakes();
  list.set(key, namesakes);
  const remove = namesakes.add(watched);
  return () => {
    remove();
    if (list.get(key)?.isEmpty) list.delete(key);
  };
}

/** Reads the status of what is watched whenever the provider collects its metrics. */
export function addGauges(
  provider: MeterProvider,
  onError: (name: string, error: ErrorSummary) => void,
): void {
  const meter = provider.getMeter(SCOPE);
  const gauges = new Map<string, ObservableGauge>();
  for (const [name, [unit, description]] of Object.entries(GAUGES)) {
    gauges.set(name, meter.createObservableGauge(name, { unit, description }));
  }

  const lastReadings = new WeakMap<Watched, Readings>();

  /** One that cannot be read keeps its last values, or a sound namesake would clear its alert. */
  async function readingsOf(watched: Watched, since: number): Promise<Readings> {
    try {
      lastReadings.set(watched, await read(watched, since));
    } catch (error) {
      onError(watched.name, summarizeError(error));
    }
    return lastReadings.get(watched) ?? {};
  }

  async function observeAll(result: BatchObservableResult): Promise<void> {
    const isGlobal = provider === metrics.getMeterProvider();
    const all = [...(isGlobal ? watchedGlobally.values() : []), ...(watchedBy.get(provider)?.values() ?? [])];
    const worstByName = new Map<string, Map<string, number>>();

    async function include(watched: Watched, since: number): Promise<void> {
      const worst = worstByName.get(watched.name) ?? new Map<string, number>();
      worstByName.set(watched.name, worst);
      for (const [gauge, value] of Object.entries(await readingsOf(watched, since))) {
        worst.set(gauge, Math.max(value, worst.get(gauge) ?? 0));
      }
    }

    await Promise.all(all.flatMap((each) => each.live().map((watched) => include(watched, each.since))));
    for (const [name, worst] of worstByName) {
      for (const [gauge, value] of worst) {
        result.observe(gauges.get(gauge) as ObservableGauge, value, { "hooks.name": name });
      }
    }
  }

  meter.addBatchObservableCallback(observeAll, [...gauges.values()]);
}
