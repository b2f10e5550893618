import { readFileSync } from "node:fs";
import { createInbox, createMirror, createMirrorGroup, memoryStore } from "@hooks/core";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import { finchnodeEvent, finchnodeSimulator, signFinchnode } from "@hooks/finchnode/testing";
import pg from "pg";
import { pino } from "pino";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { until } from "../../core/test/support/provider";
import { uniqueName } from "../../core/test/support/stores";
import { telemetry } from "../../core/test/support/telemetry";
import { auditTo, CREATE_AUDIT_TABLE } from "./audit-table";
import { health } from "./health";
import { logTo } from "./pino";

const secret = "whsec_on_call";
const event = finchnodeEvent("consent.revoked", { data: { subject: "u_private" } });
const fail = () => Promise.reject(Object.assign(new Error("u_private"), { detail: "u_private" }));

function inboxWith(options) {
  const webhooks = finchnodeWebhooks({ secret });
  const inbox = createInbox({ webhooks, store: memoryStore(), maxAttempts: 1, onError() {}, ...options });
  const post = async (key = secret) =>
    inbox.fetch(
      new Request("http://localhost/", { method: "POST", ...(await signFinchnode(event, { secret: key })) }),
    );
  return { inbox, post };
}

test("pino logs each fact and error once, with nothing private", async () => {
  const lines = [];
  const { inbox, post } = inboxWith(logTo(pino({}, { write: (line) => lines.push(line) })));
  await post();
  await inbox.drain(fail);
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { level: 30, msg: "hooks received", eventId: event.id, eventType: "consent.revoked" },
    { level: 50, kind: "handler", error: { name: "Error", stack: expect.stringContaining("on-call.test") } },
    { level: 30, msg: "hooks dead" },
    { level: 50, error: { code: "dead_letter" } },
  ]);
  expect(lines.join()).not.toContain("u_private");
});

test.skipIf(!inject("postgresUrl"))("the audit table tells what happened to an event, in order", async () => {
  const schema = uniqueName();
  const pool = new pg.Pool({
    connectionString: inject("postgresUrl"),
    max: 1,
    options: `-c search_path=${schema}`,
  });
  onTestFinished(() => pool.end());
  await pool.query(`CREATE SCHEMA ${schema}; ${CREATE_AUDIT_TABLE}`);
  const { inbox, post } = inboxWith({ observer: auditTo(pool) });
  await post("whsec_forged");
  await post();
  await inbox.drain(fail);
  await inbox.replay(event.id);
  await inbox.drain(() => {});
  await post();
  await until(async () => {
    const { rows } = await pool.query("SELECT * FROM webhook_audit ORDER BY seq");
    expect(rows.map(({ what }) => what).join(" ")).toBe(
      "received error dead error replayed handled duplicate",
    );
    expect(new Set(rows.map((row) => row.event_id))).toEqual(new Set([event.id]));
    expect(JSON.stringify(rows)).not.toContain("u_private");
  });
});

test("the health endpoint names each problem, and is well again once they are mended", async () => {
  const finchnode = finchnodeSimulator();
  const { apiKey, fetch, clock } = finchnode;
  const now = vi.spyOn(Date, "now").mockImplementation(clock.now);
  onTestFinished(() => now.mockRestore());
  const store = memoryStore({ now: clock.now });
  const { inbox } = inboxWith({ store, webhooks: finchnodeWebhooks({ secret: finchnode.secret }) });
  const source = finchnodeClient({ apiKey, fetch, clock, baseUrl: "http://localhost/api/v1" }).source();
  const apply = vi.fn();
  const mirror = createMirror({ source, store, name: "charts", apply, onError() {} });
  async function problems() {
    const response = await health(inbox, mirror);
    const { problems } = await response.json();
    expect(response.status).toBe(problems.length > 0 ? 503 : 200);
    return problems;
  }
  const grant = finchnode.grantConsent();
  expect(await problems()).toEqual(["stale_copy"]);
  await mirror.sync();
  expect(await problems()).toEqual([]);

  finchnode.deliverTo(inbox.fetch);
  finchnode.requestDeletion(grant);
  await finchnode.advance(600_000);
  expect(await problems()).toEqual(["backlog"]);
  await inbox.drain(fail);
  expect(await problems()).toEqual(["dead_letters"]);
  for await (const letter of inbox.list()) await inbox.replay(letter);
  await inbox.drain(mirror.notify);
  apply.mockImplementation(fail);
  await expect(mirror.sync()).rejects.toThrow();
  await finchnode.advance(3_600_000);
  expect(await problems()).toEqual(["stale_copy", "failing_reads", "stuck_deletion"]);
  apply.mockReset();
  await mirror.sync();
  await mirror.sync();
  expect(await problems()).toEqual([]);

  store.countEvents = fail;
  expect(await problems()).toEqual(["store_unavailable"]);
});

test("every alert has a metric, and the guides name exactly the metrics that are exported", async () => {
  const guide = (name) => readFileSync(new URL(`../../../docs/${name}.md`, import.meta.url), "utf8");
  const rowsUnder = (heading, page) =>
    page.split(`# ${heading}\n`)[1].split("\n#")[0].match(/^\|.*/gm).slice(2);
  const metricsIn = (row, column) =>
    row.split("|")[column].match(/(?<=`)(hooks|messaging)\.[\w.]+/g) ?? [`none: ${row}`];
  const named = [
    ...rowsUnder("What to alert on", guide("operate")).flatMap((row) => metricsIn(row, 3)),
    ...rowsUnder("Metrics", guide("observe")).flatMap((row) => metricsIn(row, 1)),
  ];

  const { observer, metrics } = telemetry();
  const finchnode = finchnodeSimulator();
  const { apiKey, fetch, clock } = finchnode;
  finchnode.intercept(vi.fn().mockReturnValueOnce(new Response(null, { status: 500 })));
  const client = finchnodeClient({ apiKey, fetch, clock, observer, baseUrl: "http://localhost/api/v1" });
  const apply = vi.fn().mockImplementationOnce(fail);
  const options = { store: memoryStore(), name: "charts", apply, observer, onError() {} };
  const mirror = createMirror({ ...options, source: client.source() });
  createMirrorGroup({ ...options, source: () => client.source() });
  const { inbox, post } = inboxWith({ observer });
  await post("whsec_forged");
  await post();
  await inbox.drain(() => {});
  await mirror.notify(finchnodeEvent("deletion.requested", { data: { subject: "u_private" } }));
  await expect(mirror.sync()).rejects.toThrow();
  await mirror.sync();
  expect(new Set(named)).toEqual(new Set((await metrics()).map(({ descriptor }) => descriptor.name)));
});
