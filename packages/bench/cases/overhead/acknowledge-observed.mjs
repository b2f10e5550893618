// What OpenTelemetry costs the acknowledgements, with metrics on and sampling off.
import assert from "node:assert/strict";
import { toNodeHandler } from "@hooks/core/node";
import { openTelemetry } from "@hooks/core/opentelemetry";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { AlwaysOffSampler, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { readyInbox } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { inTurn, peerRow, sized } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

const acknowledge = (observer) =>
  withStore("PostgreSQL", async ({ store, warm }) => {
    const inbox = await readyInbox(store, { observer });
    await warm();
    const result = await load(toNodeHandler(inbox), {
      connections: 64,
      ms: sized(2500),
      count: sized(150_000),
    });
    assert.equal((await inbox.status()).pending, result.answered);
    await inbox.close();
    return result;
  });

/** Counts its decisions, since a mismatched copy of the API would leave the tracer off unseen. */
class Sampler extends AlwaysOffSampler {
  asked = 0;
  shouldSample() {
    this.asked++;
    return super.shouldSample();
  }
}

async function observed(sampler) {
  const reader = new Reader();
  sampler.asked = 0;
  const result = await acknowledge(
    openTelemetry({ meterProvider: new MeterProvider({ readers: [reader] }) }),
  );
  const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
  const { dataPoints } = metrics.find(({ descriptor }) => descriptor.name === "hooks.events");
  assert.equal(
    dataPoints.reduce((sum, { value }) => sum + value, 0),
    result.answered,
  );
  assert.equal(sampler.asked, result.answered);
  return result;
}

export default async function () {
  const sampler = new Sampler();
  new NodeTracerProvider({ sampler }).register();
  const samples = await inTurn("acknowledge observed", {
    ours: () => observed(sampler),
    plain: () => acknowledge(),
  });
  const [ours, theirs] = [samples.ours, samples.plain].map((rounds) => rounds.map(({ cost }) => cost));
  return [
    peerRow({
      label: "Inbox on PostgreSQL over HTTP, 64 connections, with `openTelemetry()`",
      peer: "The same with no observer",
      settings:
        "OpenTelemetry: the Node SDK with its context manager, metrics on, sampling off, and no instrumentation of HTTP or `pg`.",
      ours,
      theirs,
      atLeast: 0.9,
    }),
  ];
}
