/**
 * Traces and metrics, through `@opentelemetry/api`, which you install beside an OpenTelemetry SDK.
 *
 * @example
 * ```ts
 * import { createInbox, memoryStore } from "@hooks/core";
 * import { openTelemetry } from "@hooks/core/opentelemetry";
 * import { finchnodeWebhooks } from "@hooks/finchnode";
 *
 * export const inbox = createInbox({
 *   webhooks: finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET }),
 *   store: memoryStore(),
 *   observer: openTelemetry(),
 * });
 * ```
 *
 * @module
 */
import { type MeterProvider, metrics, type TracerProvider, trace } from "@opentelemetry/api";
import type { Observer } from "../observe/observer";
import { refuseUnknownOptions } from "../options/names";
import { SCOPE } from "./attributes";
import { watch } from "./gauges";
import { Instruments } from "./instruments";
import { addSpanEvent, endSpan, runInSpan, startSpan } from "./spans";

/** The options of {@link openTelemetry}. */
export interface OpenTelemetryOptions {
  /** Where spans go. Default: the global provider. */
  tracerProvider?: TracerProvider;
  /** Where metrics go. Default: the global provider. */
  meterProvider?: MeterProvider;
}

/**
 * Makes an observer that follows the messaging conventions. A worker's span links to its delivery's, across
 * processes. Each collection of metrics reads the `status()` of every inbox, mirror and group that has this observer.
 */
export function openTelemetry(options: OpenTelemetryOptions = {}): Observer {
  refuseUnknownOptions("openTelemetry", options, { tracerProvider: true, meterProvider: true });
  const tracer = (options.tracerProvider ?? trace).getTracer(SCOPE);
  // Looked up each time: unlike a tracer, a meter from before the SDK started would record nothing for good.
  const instruments = (): Instruments => Instruments.of(options.meterProvider ?? metrics.getMeterProvider());

  return {
    onFact(fact) {
      instruments().count(fact);
      addSpanEvent(fact);
    },
    watch(watched) {
      instruments();
      return watch(watched, options.meterProvider);
    },
    wrap(work, run) {
      const span = startSpan(tracer, work);
      const stopTiming = instruments().start(work);
      const ending = runInSpan(span, work, run);
      if (stopTiming === undefined && !span.isRecording()) return undefined;
      return ending.then((error) => {
        endSpan(span, error);
        stopTiming?.(error);
      });
    },
  };
}
