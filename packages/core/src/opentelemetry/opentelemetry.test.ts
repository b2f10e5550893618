import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { metrics, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { AlwaysOffSampler } from "@opentelemetry/sdk-trace-node";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { deliver, startWorker, until, webhooks } from "../../test/support/provider";
import { DATABASES, onStores, openPool, uniqueName } from "../../test/support/stores";
import { telemetry } from "../../test/support/telemetry";
import { createInbox, createReceiver, inBatches, memoryStore } from "..";
import { postgresStore } from "../stores/postgres";
import { openTelemetry } from ".";

const inboxOn = (store, observer, options = {}) =>
  createInbox({ webhooks: webhooks(), store, observer, onError() {}, ...options });
const idsOf = ({ traceId, spanId }) => ({ traceId, spanId });
const inSpan = (tracer, name, run) => tracer.startActiveSpan(name, (span) => run().finally(() => span.end()));

onStores(DATABASES, (create) => {
  test("each attempt's span links to the delivery's, with only the database between them", async () => {
    const { open } = await create();
    const [web, worker] = [telemetry(), telemetry()];
    const front = inboxOn(open(), web.observer, { scope: () => "tenant" });
    await inSpan(web.tracer, "POST", () => deliver(front, { id: "a" }));
    await deliver(front, { id: "a" });
    await inboxOn(open(), worker.observer, { backoffMs: () => 0 }).drain((_event, { attempt }) =>
      inSpan(worker.tracer, "query", async () => attempt === 1 && JSON.parse("")),
    );

    const [send] = web.spans("send acme");
    expect(send).toMatchObject({
      kind: SpanKind.PRODUCER,
      parentSpanContext: idsOf(web.spans("POST")[0].spanContext()),
    });
    const attempts = worker.spans("process acme");
    expect(attempts.map(({ links }) => links.map(({ context }) => idsOf(context)))).toEqual(
      Array(2).fill([idsOf(send.spanContext())]),
    );
    expect(attempts.map(({ status }) => status.code)).toEqual([SpanStatusCode.ERROR, SpanStatusCode.UNSET]);
    expect(attempts[0].kind).toBe(SpanKind.CONSUMER);
    expect(attempts[0].attributes).toEqual({
      "messaging.system": "hooks",
      "messaging.destination.name": "acme",
      "messaging.operation.name": "process",
      "messaging.operation.type": "process",
      "messaging.message.id": "a",
      "hooks.event.type": "ping",
      "hooks.scope": "tenant",
      "hooks.attempt": 1,
      "error.type": "SyntaxError",
    });
    expect(worker.spans("query").map((span) => span.parentSpanContext.spanId)).toEqual(
      attempts.map((span) => span.spanContext().spanId),
    );
  });
});

const WORKER = `
  import { createInbox, inBatches } from "@hooks/core";
  import { openTelemetry } from "@hooks/core/opentelemetry";
  import { postgresStore } from "@hooks/core/postgres";
  import { finchnodeWebhooks } from "@hooks/finchnode";
  import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
  import pg from "pg";

  const onEnd = ({ links }) => console.log(JSON.stringify(links.map(({ context }) => context)));
  new NodeTracerProvider({ spanProcessors: [{ onStart() {}, onEnd }] }).register();
  const [connectionString, schema] = process.argv.slice(1);
  const store = postgresStore(new pg.Pool({ connectionString, allowExitOnIdle: true }), { schema });
  const webhooks = finchnodeWebhooks({ secret: "whsec_unused" });
  const inbox = createInbox({ name: "acme", webhooks, store, observer: openTelemetry(), onError() {} });
  await inbox.drain(inBatches(() => {}), { concurrency: 1 });
`;

test.skipIf(!inject("postgresUrl"))(
  "a worker in another process links to each delivery of its batch",
  async () => {
    const schema = uniqueName();
    const { observer, spans } = telemetry();
    const inbox = inboxOn(postgresStore(openPool(), { schema }), observer);
    for (const id of "abc") await deliver(inbox, { id });
    const command = ["--input-type=module", "--eval", WORKER, inject("postgresUrl"), schema];
    const { stdout } = await promisify(execFile)(process.execPath, command);
    expect(JSON.parse(stdout).map(idsOf)).toEqual(spans("send").map((span) => idsOf(span.spanContext())));
    expect(spans("send")).toHaveLength(3);
  },
);

test("a batch has one span, with a link to each delivery that was sampled", async () => {
  const store = memoryStore();
  const { observer, spans, value } = telemetry();
  const inbox = inboxOn(store, observer);
  for (const id of "ab") await deliver(inbox, { id });
  await deliver(inboxOn(store, telemetry({ sampler: new AlwaysOffSampler() }).observer), { id: "c" });
  await deliver(inboxOn(store, { wrap: (_work, run) => run("another-format") }), { id: "d" });
  await inbox.drain(inBatches(() => {}));
  const [{ attributes, links }] = spans("process");
  expect(attributes["messaging.batch.message_count"]).toBe(4);
  expect(links.map((link) => link.attributes["messaging.message.id"])).toEqual(["a", "b"]);
  expect(await value("messaging.client.consumed.messages")).toBe(4);
  expect(await value("messaging.process.duration")).toBe(1);
});

test("a receiver's span is in its request's trace, and a worker leaves the trace that started it", async () => {
  const { observer, tracer, spans } = telemetry();
  const receiver = createReceiver({ webhooks: webhooks(), store: memoryStore(), observer, handler() {} });
  await inSpan(tracer, "POST", () => deliver(receiver, { id: "a" }));
  const inbox = inboxOn(memoryStore(), observer);
  await inSpan(tracer, "boot", async () => startWorker(inbox, () => {}));
  await deliver(inbox, { id: "b" });
  await until(() => expect(spans("process")).toHaveLength(2));
  expect(spans("process").map((span) => span.parentSpanContext?.spanId)).toEqual([
    spans("POST")[0].spanContext().spanId,
    undefined,
  ]);
});

test("metrics cover an inbox's alerts", async () => {
  const { observer, value } = telemetry();
  let now = Date.now();
  const store = memoryStore({ now: () => now });
  const inbox = inboxOn(store, observer, { maxAttempts: 1 });
  await deliver(inbox, { id: "dies" });
  await deliver(inbox, { id: "novel", type: "novel" });
  await inbox.drain(({ id }) => id === "dies" && JSON.parse(""));
  for (const id of "aab") await deliver(inbox, { id });
  await deliver(inbox, { id: "forged" }, { secret: "wrong" });
  now += 90_000;
  expect(await value("hooks.inbox.dead", { "hooks.name": "acme" })).toBe(1);
  expect(await value("hooks.inbox.pending")).toBe(2);
  expect(await value("hooks.inbox.oldest_pending_age")).toBe(90);
  expect(await value("hooks.inbox.handled_age")).toBe(1);
  expect(await value("hooks.events", { "hooks.outcome": "duplicate" })).toBe(1);
  expect(await value("hooks.events", { "hooks.outcome": "dead", "hooks.event.type": "ping" })).toBe(1);
  expect(await value("hooks.refusals", { "error.type": "signature_mismatch" })).toBe(1);
  expect(await value("hooks.errors", { "hooks.kind": "unrecognized" })).toBe(1);

  store.enqueue = () => Promise.reject(new Error("down"));
  await deliver(inbox, { id: "c" });
  expect(await value("hooks.errors", { "hooks.kind": "store" })).toBe(1);
  expect(await value("messaging.client.sent.messages")).toBe(6);
});

test("every delivery is counted, and one in each 10 ms is timed", async () => {
  const { observer, value } = telemetry({ sampler: new AlwaysOffSampler() });
  const now = vi.spyOn(performance, "now");
  onTestFinished(() => now.mockRestore());
  const inbox = inboxOn(memoryStore(), observer);
  for (let ms = 0; ms < 25; ms++) {
    now.mockReturnValue(ms);
    await deliver(inbox, { id: `e${ms}` });
  }
  expect(await value("messaging.client.sent.messages")).toBe(25);
  expect(await value("hooks.inbox.commit.duration")).toBe(3);
});

test("a span processor that throws is logged, and costs no delivery", async () => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  const { observer } = telemetry({ spanProcessors: [{ onStart() {}, onEnd: () => JSON.parse("") }] });
  expect(await deliver(inboxOn(memoryStore(), observer), { id: "a" })).toBe(200);
  await until(() => expect(log.mock.calls).toEqual([[expect.stringContaining("observer: SyntaxError")]]));
});

test("a status that cannot be read is counted and hides no other, and a closed inbox is read no more", async () => {
  const { observer, value } = telemetry();
  let reads = 0;
  const countEvents = () => Promise.reject(new Error(`down ${++reads}`));
  const broken = inboxOn({ ...memoryStore(), countEvents }, observer, { name: "broken" });
  inboxOn(memoryStore(), observer);
  expect(await value("hooks.inbox.pending", { "hooks.name": "acme" })).toBe(0);
  await broken.close();
  expect(await value("hooks.errors", { "hooks.name": "broken", "hooks.kind": "store" })).toBe(1);
  expect(reads).toBe(1);
});

test("ids, tenants, new event types and error codes add no series", async () => {
  const { observer, metrics } = telemetry();
  const inbox = inboxOn(memoryStore(), observer, { scope: ({ url }) => url.pathname, maxAttempts: 1 });
  async function seriesAfter(n) {
    const url = `http://localhost/${n}`;
    await deliver(inbox, { id: `e${n}`, type: "novel" }, { url });
    await deliver(inbox, { id: `e${n}` }, { url, secret: "wrong" });
    await inbox.drain(() => Promise.reject({ name: `Error${n}`, code: `code${n}` }));
    return (await metrics()).flatMap(({ dataPoints }) => [...dataPoints]).length;
  }
  expect(await seriesAfter(1)).toBe(await seriesAfter(2));
});

test("an SDK that starts after the inbox was made gets its metrics", async () => {
  const inbox = inboxOn(memoryStore(), openTelemetry());
  const { meterProvider, value } = telemetry();
  metrics.setGlobalMeterProvider(meterProvider);
  onTestFinished(() => metrics.disable());
  await deliver(inbox, { id: "a" });
  expect([await value("hooks.events"), await value("hooks.inbox.pending")]).toEqual([1, 1]);
});
