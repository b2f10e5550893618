import {
  type BatchObservableResult,
  type MeterProvider,
  metrics,
  type ObservableGauge,
} from "@opentelemetry/api";
import { type RedactedError, redactError } from "../errors/redact";
import type { Watched } from "../observe/observer";
import { SCOPE } from "./attributes";

const GAUGES = {
  "hooks.inbox.pending": ["{event}", "Events that wait for a first attempt or a retry."],
  "hooks.inbox.running": ["{event}", "Events that a worker holds."],
  "hooks.inbox.dead": ["{event}", "Dead letters."],
  "hooks.inbox.oldest_pending_age": ["s", "How long the oldest pending event has been in the inbox."],
} as const;

type Readings = Partial<Record<keyof typeof GAUGES, number>>;

async function read(watched: Watched): Promise<Readings> {
  const { pending, running, dead, oldestPendingMs } = await watched.status();
  return {
    "hooks.inbox.pending": pending,
    "hooks.inbox.running": running,
    "hooks.inbox.dead": dead,
    "hooks.inbox.oldest_pending_age": oldestPendingMs / 1000,
  };
}

type WatchList = Map<string, Watched>;

/** Apart from any provider, since the global one is a stand-in until the SDK starts. */
const watchedGlobally: WatchList = new Map();
const watchedBy = new WeakMap<MeterProvider, WatchList>();

/** Keeps the latest of each name, so that an inbox made for every request leaves nothing behind. */
export function watch(watched: Watched, provider: MeterProvider | undefined): () => void {
  const list = provider ? (watchedBy.get(provider) ?? new Map()) : watchedGlobally;
  if (provider) watchedBy.set(provider, list);
  const key = `${watched.type} ${watched.name}`;
  list.set(key, watched);
  return () => {
    if (list.get(key) === watched) list.delete(key);
  };
}

/** Reads the status of what is watched whenever the provider collects its metrics. */
export function addGauges(
  provider: MeterProvider,
  onError: (name: string, error: RedactedError) => void,
): void {
  const meter = provider.getMeter(SCOPE);
  const gauges = new Map<string, ObservableGauge>();
  for (const [name, [unit, description]] of Object.entries(GAUGES)) {
    gauges.set(name, meter.createObservableGauge(name, { unit, description }));
  }

  async function observe(watched: Watched, result: BatchObservableResult): Promise<void> {
    try {
      for (const [name, value] of Object.entries(await read(watched))) {
        result.observe(gauges.get(name) as ObservableGauge, value, { "hooks.name": watched.name });
      }
    } catch (error) {
      onError(watched.name, redactError(error));
    }
  }

  async function observeAll(result: BatchObservableResult): Promise<void> {
    const isGlobal = provider === metrics.getMeterProvider();
    const list = new Map([...(isGlobal ? watchedGlobally : []), ...(watchedBy.get(provider) ?? [])]);
    await Promise.all([...list.values()].map((watched) => observe(watched, result)));
  }

  meter.addBatchObservableCallback(observeAll, [...gauges.values()]);
}
