import { inspect } from "node:util";
import { memoryStore } from "@hooks/core";
import { expect, test } from "vitest";
import { clientOf, collect, failure, idsOf, setUp } from "../test/support";
import { bottariClient } from "./index";

function answerOnce(sim, response) {
  sim.intercept(() => {
    sim.intercept(undefined);
    return response();
  });
}

test("catch-up runs over a socket, and sends only the documented request", async () => {
  const { sim, dataSourceId } = setUp();
  sim.seedRows(3);
  const bodies = [];
  sim.intercept(async (request) => void bodies.push(await request.json()));
  const client = bottariClient({ token: `${sim.token}\n`, baseUrl: `${await sim.listen()}/` });
  const changes = await collect(client.catchUp({ dataSourceId, since: "2020-01-15T09:00:30+09:00" })).finally(
    sim.close,
  );
  expect(changes).toEqual(
    sim.rows().map((row) => ({ type: "upsert", dataSourceId: sim.dataSourceId, id: row.id, row })),
  );
  const timestamp = "last_edited_time";
  const sorts = [{ timestamp, direction: "ascending" }];
  expect(bodies).toEqual([
    {
      filter: { timestamp, last_edited_time: { on_or_after: "2020-01-14T23:59:00.000Z" } },
      sorts,
      page_size: 100,
    },
    { sorts, in_trash: true, page_size: 100 },
  ]);
});

test.each([409, 500, 529, "network"])("a query is retried after %s", async (status) => {
  const { sim, client, dataSourceId } = setUp();
  sim.seedRows(1);
  answerOnce(sim, () =>
    status === "network" ? Promise.reject(new Error()) : new Response("<html>", { status }),
  );
  expect(await collect(client.catchUp({ dataSourceId }))).toHaveLength(1);
});

test.each([
  ["0", () => "0", 250, 313],
  ["seconds", () => "7", 7000, 7000],
  ["a date", (now) => new Date(now + 30_000).toUTCString(), 30_000, 30_000],
  ["absent", () => undefined, 1, 1000],
])("Retry-After is %s", async (_, header, leastMs, mostMs) => {
  const { sim, client, dataSourceId } = setUp();
  sim.seedRows(1);
  const before = sim.clock.now();
  const value = header(before);
  answerOnce(sim, () => new Response(null, { status: 429, headers: value ? { "retry-after": value } : {} }));
  const reports = [];
  await collect(client.catchUp({ dataSourceId, onProgress: (progress) => reports.push(progress) }));
  const waitedMs = sim.clock.now() - before;
  expect(waitedMs).toBeGreaterThanOrEqual(leastMs);
  expect(waitedMs).toBeLessThanOrEqual(mostMs);
  expect(reports.at(-1)).toMatchObject({ rows: 1, requests: 3, rateLimitWaitMs: waitedMs, complete: true });
});

test("a Retry-After past the wait budget is an error with the time to retry", async () => {
  const { sim, client, dataSourceId } = setUp();
  answerOnce(sim, () => new Response(null, { status: 429, headers: { "retry-after": "3000000" } }));
  expect(await failure(collect(client.catchUp({ dataSourceId })))).toMatchObject({
    code: "rate_limited",
    retryAt: new Date(sim.clock.now() + 86_400_000),
  });
});

test("a rate-limited source is read in full", async () => {
  const { sim, client, dataSourceId } = setUp({ requestsPerSecond: 3 });
  const ids = sim.seedRows(1000);
  expect(idsOf(await collect(client.catchUp({ dataSourceId })))).toEqual(ids.sort());
});

test("a wrong token is an error that does not repeat it", async () => {
  const { sim, dataSourceId } = setUp();
  const error = await failure(collect(clientOf(sim, { token: () => "MARKER" }).catchUp({ dataSourceId })));
  expect(error).toMatchObject({ code: "api_error", status: 401, details: { providerCode: "unauthorized" } });
  expect(inspect(error, { depth: null })).not.toContain("MARKER");
});

test("an id stays one path segment", async () => {
  const { sim, client, dataSourceId } = setUp({ dataSourceId: "a/../b?c#d" });
  sim.seedRows(1);
  expect(await collect(client.catchUp({ dataSourceId }))).toHaveLength(1);
});

test.each([
  { dataSourceId: " " },
  { since: new Date(Number.NaN) },
  { since: "2026-01-15T00:00:00" },
  { since: "01/02/2026" },
  { since: 1_700_000_000 },
  { since: null },
  { trash: true },
  { overlapMs: 1000 },
  { onProgress: "yes" },
  { store: memoryStore() },
])("the options %j are refused before any request", (options) => {
  const { client, dataSourceId } = setUp();
  expect(() => client.catchUp({ dataSourceId, ...options })).toThrow(
    expect.objectContaining({ code: "invalid_option" }),
  );
});

test("an unset token is refused at once", () => {
  expect(() => bottariClient({ token: undefined, baseUrl: "http://localhost/v1" })).toThrow(
    expect.objectContaining({ code: "invalid_token" }),
  );
});
