import { openTelemetry } from "@hooks/core/opentelemetry";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

// For its context manager. Each test has providers of its own.
new NodeTracerProvider().register();

/** The real SDK, as one process would have it. */
export function telemetry(tracing = {}) {
  const exporter = new InMemorySpanExporter();
  const reader = new Reader();
  const tracerProvider = new NodeTracerProvider({
    spanProcessors: [new SimpleSpanProcessor(exporter)],
    ...tracing,
  });
  const meterProvider = new MeterProvider({ readers: [reader] });
  async function metrics() {
    const { resourceMetrics, errors } = await reader.collect();
    if (errors.length > 0) throw errors[0];
    return resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
  }
  return {
    observer: openTelemetry({ tracerProvider, meterProvider }),
    meterProvider,
    tracer: tracerProvider.getTracer("test"),
    spans: (name = "") => exporter.getFinishedSpans().filter((span) => span.name.startsWith(name)),
    metrics,
    /** The sum of a metric's points that have these labels, or `undefined` with none. Of a histogram, the count. */
    async value(name, labels = {}) {
      const points = (await metrics())
        .flatMap(({ descriptor, dataPoints }) => (descriptor.name === name ? [...dataPoints] : []))
        .filter(({ attributes }) =>
          Object.entries(labels).every(([key, value]) => attributes[key] === value),
        );
      return points.length === 0
        ? undefined
        : points.reduce((sum, { value }) => sum + (Object(value).count ?? value), 0);
    },
  };
}
