import { IncomingMessage } from "node:http";
import { bottariClient, bottariWebhooks } from "@hooks/bottari";
import { bottariEvent, signBottari } from "@hooks/bottari/testing";
import { createInbox, createMirror, createReceiver, memoryStore, once } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { redisStore } from "@hooks/core/redis";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import { expect, test, vi } from "vitest";

const offline = { baseUrl: "http://localhost/", fetch: () => Promise.reject(new Error("offline")) };
const [bottari, finchnode] = [
  bottariClient({ token: "t", ...offline }),
  finchnodeClient({ apiKey: "ck_test_k", ...offline }),
];
const endpoint = { webhooks: bottariWebhooks({ secret: "s" }), store: memoryStore() };
const mirrored = { source: finchnode.source(), store: memoryStore(), name: "a", apply() {} };

test.each([
  ["baseURL", "baseUrl", (typo) => bottariClient({ token: "t", ...typo })],
  ["api_key", "apiKey", (typo) => finchnodeClient(typo)],
  ["subject", "subjects", (typo) => finchnode.catchUp(typo)],
  ["category", "categories", (typo) => finchnode.source(typo)],
  ["overlap", "overlapMs", (typo) => bottari.source({ dataSourceId: "d", ...typo })],
  ["secrets", "secret", (typo) => finchnodeWebhooks(typo)],
  ["onHandShake", "onHandshake", (typo) => bottariWebhooks(typo)],
  ["maxAttemps", "maxAttempts", (typo) => createInbox({ ...endpoint, ...typo })],
  ["scoep", "scope", (typo) => createReceiver({ ...endpoint, handler() {}, ...typo })],
  ["budget", "budgetMs", (typo) => createInbox(endpoint).drain(() => {}, typo)],
  ["concurency", "concurrency", (typo) => createInbox(endpoint).work(() => {}, typo)],
  ["interval", "intervalMs", (typo) => createMirror({ ...mirrored, ...typo })],
  ["budget", "budgetMs", (typo) => createMirror(mirrored).sync(typo)],
  ["retention", "retentionMs", (typo) => once(memoryStore(), "k", () => {}, typo)],
  ["shema", "schema", (typo) => postgresStore({ connect() {}, on() {} }, typo)],
  ["allowEvictions", "allowEviction", (typo) => redisStore({ on() {} }, typo)],
  ["filter", "categories", (typo) => finchnode.catchUp(typo)],
  ["filter", "since", (typo) => bottari.catchUp({ dataSourceId: "d", ...typo })],
  ["since", "trash", (typo) => bottari.source({ dataSourceId: "d", ...typo })],
  ["concurrency", "maxInFlight", (typo) => createInbox({ ...endpoint, ...typo })],
  ["key", "handler", (typo) => createReceiver({ ...endpoint, handler() {}, ...typo })],
  ["budgetMs", "pollMs", (typo) => createInbox(endpoint).work(() => {}, typo)],
  ["tenant", "scope", (typo) => createInbox(endpoint).purge({ subject: "u", ...typo })],
  ["all", "everything", (typo) => createMirror(mirrored).forget(typo)],
  ["name", "header", (typo) => bottariWebhooks({ secret: "s", signature: typo })],
])("the unknown option `%s` is refused, and `%s` is listed", async (unknown, known, make) => {
  await expect((async () => make({ [unknown]: 1 }))()).rejects.toThrow(
    new RegExp(`has no option \`${unknown}\`. Its options are .*\\b${known}\\b`),
  );
});

test("an inbox refuses a handler, which it would never call", () => {
  expect(() => createInbox({ ...endpoint, handler() {} })).toThrow("inbox.work");
});

test("`fetch` mounted as a Node listener names the adapter", () => {
  expect(() => createInbox(endpoint).fetch(new IncomingMessage(null))).toThrow("toNodeHandler");
});

test("a body or a store that was not awaited says so", async () => {
  await expect(endpoint.webhooks.verify({ body: Promise.resolve(""), headers: {} })).rejects.toThrow("await");
  expect(() => createInbox({ ...endpoint, store: Promise.resolve(memoryStore()) })).toThrow("promise");
});

test("a `waitUntil` that lost its `this` is reported by name, and the delivery goes on", async () => {
  const onError = vi.fn();
  const context = {
    waitUntil() {
      this.work = 1;
    },
  };
  const inbox = createInbox({ ...endpoint, onError, waitUntil: context.waitUntil });
  const signed = await signBottari(bottariEvent("page.created"), { secret: "s" });
  expect((await inbox.fetch(new Request("http://localhost/", { method: "POST", ...signed }))).status).toBe(
    200,
  );
  expect(onError.mock.calls[0][0].message).toContain("`waitUntil` failed");
});

test("an odd attempt number leaves a Bottari event recognized", async () => {
  const signed = await signBottari({ ...bottariEvent("page.created"), attempt_number: "2" }, { secret: "s" });
  expect(await endpoint.webhooks.verify(signed)).toMatchObject({
    type: "page.created",
    unreadable: { attempt_number: "2" },
  });
});
