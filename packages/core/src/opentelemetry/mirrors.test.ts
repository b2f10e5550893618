import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { expect, onTestFinished, test, vi } from "vitest";
import { MINUTE, workspace } from "../../test/support/mirrors";
import { telemetry } from "../../test/support/telemetry";
import { createMirror, createMirrorGroup, memoryStore } from "..";
import { virtualClock } from "../testing";

const fail = () => JSON.parse("");

/** The gauges read the real time. */
function freezeAt(clock) {
  const now = vi.spyOn(Date, "now").mockImplementation(clock.now);
  onTestFinished(() => now.mockRestore());
}

test("a mirror's span holds its requests and your queries, and a request's its tries and waits", async () => {
  const { observer, tracer, spans, value } = telemetry();
  const { simulator, client } = workspace();
  simulator.seedRows(2);
  const limited = new Response(null, { status: 429, headers: { "retry-after": "3" } });
  simulator.intercept(vi.fn().mockReturnValueOnce(limited));
  const mirror = createMirror({
    source: client({ observer, maxRetries: 1 }).source({ dataSourceId: simulator.dataSourceId }),
    store: memoryStore(),
    name: "tasks",
    now: simulator.clock.now,
    observer,
    apply: () => tracer.startSpan("query").end(),
  });
  await mirror.sync();

  const parentOf = (span) =>
    spans().find((each) => each.spanContext().spanId === span.parentSpanContext?.spanId);
  const requests = spans("POST bottari");
  expect(new Set([...requests, ...spans("query")].map((span) => parentOf(span)?.name))).toEqual(
    new Set(["mirror tasks"]),
  );
  expect(parentOf(spans("query")[0]).attributes).toEqual({ "hooks.name": "tasks", "hooks.priority": "load" });
  expect(requests[0]).toMatchObject({ kind: SpanKind.CLIENT, status: { code: SpanStatusCode.UNSET } });
  expect(requests[0].events.map(({ attributes }) => attributes)).toEqual([
    { "hooks.attempt": 1, "http.response.status_code": 429, "error.type": "429" },
    { "hooks.reason": "queued", "hooks.duration": expect.closeTo(3, 0) },
    { "hooks.attempt": 2, "http.response.status_code": 200 },
  ]);
  expect(await value("hooks.api.request.duration", { "hooks.name": "bottari" })).toBe(requests.length + 1);
  expect(await value("hooks.api.request.duration", { "error.type": "429" })).toBe(1);
  expect(await value("hooks.api.wait.time")).toBeGreaterThanOrEqual(3);
  expect(await value("hooks.mirror.changes", { "hooks.effect": "upsert" })).toBe(2);
});

test("metrics cover a mirror's alerts, a stuck deletion among them", async () => {
  const { observer, spans, value } = telemetry();
  const finchnode = finchnodeSimulator();
  const { apiKey, fetch, clock } = finchnode;
  freezeAt(clock);
  const apply = vi.fn();
  const source = finchnodeClient({ apiKey, fetch, clock, baseUrl: "http://localhost/api/v1" }).source();
  finchnode.deliverTo(() => new Response());
  const grant = finchnode.grantConsent({ categories: ["labs"] });
  finchnode.putRecord({ subject: grant.subject, category: "labs" });
  const mirror = createMirror({
    source,
    store: memoryStore(),
    name: "charts",
    apply,
    observer,
    onError() {},
  });
  const gauge = async (name) => Math.round(await value(`hooks.mirror.${name}`));
  const gauges = () => Promise.all(["staleness", "failing", "oldest_deletion_age"].map(gauge));
  clock.advance(MINUTE);
  expect(await gauges()).toEqual([60, 0, 0]);
  await mirror.sync();
  expect(await gauges()).toEqual([0, 0, 0]);
  expect([await gauge("event_silence"), await gauge("check_age")]).toEqual([60, 0]);

  finchnode.requestDeletion(grant);
  await mirror.notify(
    finchnode.deliveries.findLast(({ event }) => event.type === "deletion.requested").event,
  );
  expect(await value("hooks.mirror.event_silence")).toBe(0);
  apply.mockImplementation(fail);
  await expect(mirror.sync()).rejects.toThrow();
  clock.advance(10 * MINUTE);
  expect([...(await gauges()), await gauge("check_age")]).toEqual([600, 1, 600, 600]);
  const labels = { "hooks.priority": "deletion", "error.type": "change_refused" };
  expect(await value("hooks.mirror.failures", labels)).toBe(1);
  expect(spans("mirror").filter(({ status }) => status.code === SpanStatusCode.ERROR)).toMatchObject([
    { attributes: { "hooks.priority": "deletion", "error.type": "SyntaxError" } },
  ]);

  apply.mockReset();
  await mirror.sync();
  expect(await gauges()).toEqual([0, 0, 0]);
  expect(await value("hooks.mirror.deletion.duration", { "hooks.priority": "deletion" })).toBe(1);
});

test("metrics cover a group's alerts, and its members are on spans but add no series", async () => {
  const { observer, spans, metrics, value } = telemetry();
  const clock = virtualClock();
  freezeAt(clock);
  const { simulator, client } = workspace({ clock });
  simulator.seedRows(1);
  const group = createMirrorGroup({
    store: memoryStore(),
    name: "rows",
    source: () => client({ observer }).source({ dataSourceId: simulator.dataSourceId }),
    apply: (_changes, _tx, { id }) => id === "broken" && fail(),
    observer,
    onError() {},
  });
  const gauges = () =>
    Promise.all(["stale", "failing", "overdue"].map((name) => value(`hooks.group.${name}`)));
  async function seriesWith(scope) {
    for (const id of ["sound", "broken"]) await group.add({ scope, id });
    await group.sync();
    return (await metrics()).flatMap(({ dataPoints }) => [...dataPoints]).length;
  }
  expect(await gauges()).toEqual([0, 0, 0]);
  expect(await seriesWith("a")).toBe(await seriesWith("b"));
  expect(await gauges()).toEqual([2, 2, 0]);
  clock.advance(60 * MINUTE);
  expect(await gauges()).toEqual([4, 2, expect.closeTo(3600, -2)]);
  expect(spans("mirror rows").map(({ attributes }) => attributes)).toContainEqual(
    expect.objectContaining({ "hooks.scope": "b", "hooks.source.id": "sound" }),
  );
});
