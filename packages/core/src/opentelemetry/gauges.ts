import {
  type BatchObservableResult,
  type MeterProvider,
  metrics,
  type ObservableGauge,
} from "@opentelemetry/api";
import { type ErrorSummary, summarizeError } from "../errors/redact";
import type { Watched } from "../observe/observer";
import { SCOPE } from "./attributes";
import { GAUGES, read } from "./readings";

type Watch = { watched: Watched; since: number };
type WatchList = Map<string, Watch>;

/** Apart from any provider, since the global one is a stand-in until the SDK starts. */
const watchedGlobally: WatchList = new Map();
const watchedBy = new WeakMap<MeterProvider, WatchList>();

/** Keeps the latest of each name, so that an inbox made for every request leaves nothing behind. */
export function watch(watched: Watched, provider: MeterProvider | undefined): () => void {
  const list: WatchList = provider ? (watchedBy.get(provider) ?? new Map()) : watchedGlobally;
  if (provider) watchedBy.set(provider, list);
  const key = `${watched.type} ${watched.name}`;
  list.set(key, { watched, since: list.get(key)?.since ?? Date.now() });
  return () => {
    if (list.get(key)?.watched === watched) list.delete(key);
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

  async function observe({ watched, since }: Watch, result: BatchObservableResult): Promise<void> {
    try {
      for (const [name, value] of Object.entries(await read(watched, since))) {
        result.observe(gauges.get(name) as ObservableGauge, value, { "hooks.name": watched.name });
      }
    } catch (error) {
      onError(watched.name, summarizeError(error));
    }
  }

  async function observeAll(result: BatchObservableResult): Promise<void> {
    const isGlobal = provider === metrics.getMeterProvider();
    const list = new Map([...(isGlobal ? watchedGlobally : []), ...(watchedBy.get(provider) ?? [])]);
    await Promise.all([...list.values()].map((each) => observe(each, result)));
  }

  meter.addBatchObservableCallback(observeAll, [...gauges.values()]);
}
