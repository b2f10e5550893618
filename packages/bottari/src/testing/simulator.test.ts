import { serveOnLoopback } from "@hooks/core/testing";
import { describe, expect, test } from "vitest";
import { collect, idsOf, MINUTE, query, setUp } from "../../test/support";
import { bottariWebhooks } from "../index";
import { bottariEvent, bottariSimulator } from "./index";

function subscribed(options = {}) {
  const { sim } = setUp(options);
  const endpoint = { status: 200, received: [] };
  const webhooks = bottariWebhooks({ secret: sim.secret });
  sim.deliverTo(async (request) => {
    const event = await webhooks.verify({ body: await request.text(), headers: request.headers });
    endpoint.received.push({ ...event, at: sim.clock.now() });
    return new Response(null, { status: endpoint.status });
  });
  return { sim, endpoint };
}

const list = async (sim, body = {}) => (await query(sim, body)).json();
const listed = async (sim, body) => (await list(sim, body)).results.map(({ id }) => id);

describe("deliveries", () => {
  test("each write sends its event", async () => {
    const { sim, endpoint } = subscribed();
    const { id } = sim.createRow();
    sim.editRow(id, { title: "New" });
    sim.editRow(id);
    sim.trashRow(id);
    sim.restoreRow(id);
    sim.moveRow(id, "other");
    sim.moveRow(id, sim.dataSourceId);
    sim.purgeRow(id);
    await sim.settle();
    expect(endpoint.received.map(({ type }) => type.slice(5)).join(" ")).toBe(
      "created properties_updated content_updated deleted undeleted moved moved deleted",
    );
    expect(endpoint.received[5]).toMatchObject({
      entity: { id },
      data: { parent: { data_source_id: "other" } },
    });
    expect(idsOf(endpoint.received)).toHaveLength(8);
  });

  test("a failing event gets eight attempts at growing intervals over a day, and is dropped", async () => {
    const { sim, endpoint } = subscribed();
    endpoint.status = 302;
    sim.createRow();
    await sim.settle();
    const { received } = endpoint;
    const waits = received.slice(1).map(({ at }, index) => at - received[index].at);
    expect(received.map((event) => event.attempt_number)).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
    expect(idsOf(received)).toHaveLength(1);
    expect(waits).toEqual([...new Set(waits)].sort((a, b) => a - b));
    expect(received[7].at - received[0].at).toBe(24 * 60 * MINUTE);
    expect(sim.deliveries[0].status).toBe("dropped");
  });

  test("a pause drops what waits and what happens during it", async () => {
    const { sim, endpoint } = subscribed({ pauseAfterFailures: 3 });
    endpoint.status = 500;
    sim.createRow();
    await sim.settle();
    expect(sim.isPaused()).toBe(true);
    sim.createRow();
    endpoint.status = 200;
    sim.resume();
    sim.createRow();
    await sim.settle();
    expect(sim.deliveries.map(({ status }) => status)).toEqual(["dropped", "dropped", "delivered"]);
    expect(sim.failedDeliveries()).toBe(3);
  });

  test.each([
    ["subscription_on", "dropped", 200],
    ["integration_exists", "dropped", 401],
    ["database_connected", "dropped", 404],
    ["document_readable", "dropped", 200],
    ["read_comments_on", "delivered", 200],
  ])("%s is checked at the time of sending", async (check, pageStatus, queryStatus) => {
    const { sim } = subscribed();
    sim.emit(bottariEvent("comment.created"));
    sim.createRow();
    sim.setCheck(check, false);
    await sim.settle();
    expect(sim.deliveries.map(({ status }) => status)).toEqual(["dropped", pageStatus]);
    expect((await query(sim, {})).status).toBe(queryStatus);
  });

  test("the handshake reaches a URL", async () => {
    const { sim } = setUp();
    const bodies = [];
    const server = await serveOnLoopback(async (request) => {
      bodies.push(await request.json());
      return new Response(null, { status: 202 });
    });
    expect(await sim.handshake(server.url).finally(server.close)).toBe(202);
    expect(bodies).toEqual([{ verification_token: sim.secret }]);
  });
});

describe("queries", () => {
  test.each([
    { start_cursor: null },
    { start_cursor: "made-up" },
    { page_size: 101 },
    { in_trash: false },
    { archived: true },
    { sorts: [{ timestamp: "last_edited_time", direction: "descending" }] },
    { filter: { timestamp: "last_edited_time", last_edited_time: { before: "2026-01-01T00:00:00Z" } } },
  ])("%j is refused", async (body) => {
    expect(await list(setUp().sim, body)).toMatchObject({ status: 400, code: "validation_error" });
  });

  test.each([
    ["offset", ["row-5", "row-6", "row-1", "row-3"]],
    ["row_id", ["row-3"]],
    ["position", ["row-4", "row-5", "row-6", "row-1", "row-3"]],
    ["rejected", undefined],
  ])("a cursor of kind %s after two edits", async (cursor, expected) => {
    const { sim } = setUp({ cursor, tieOrder: "oldest_first" });
    sim.seedRows(6);
    const { next_cursor } = await list(sim, { page_size: 2 });
    sim.editRow("row-1");
    sim.editRow("row-3");
    const { results } = await list(sim, { start_cursor: next_cursor });
    expect(results?.map(({ id }) => id)).toEqual(expected);
  });

  test("rows of one minute follow the tie order", async () => {
    const orders = [];
    for (const tieOrder of ["oldest_first", "newest_first", "shuffled"]) {
      const { sim } = setUp({ tieOrder });
      sim.seedRows(9, { perMinute: 9 });
      orders.push((await listed(sim)).join("").replaceAll("row-", ""));
    }
    expect(orders.slice(0, 2)).toEqual(["123456789", "987654321"]);
    expect(new Set(orders).size).toBe(3);
  });

  test.each([true, false])("trashChangesTime: %s", async (trashChangesTime) => {
    const { sim } = setUp({ trashChangesTime });
    sim.trashRow(sim.seedRows(1)[0]);
    const [row] = (await list(sim, { in_trash: true })).results;
    expect(row.last_edited_time > row.created_time).toBe(trashChangesTime);
  });

  test.each([
    ["trashed", ["row-1"]],
    ["trashed_and_live", ["row-1", "row-4"]],
  ])("the trash lists %s rows, and never purged or moved ones", async (trashLists, expected) => {
    const { sim } = setUp({ trashLists });
    sim.seedRows(4);
    sim.trashRow("row-1");
    sim.purgeRow("row-2");
    sim.moveRow("row-3");
    expect(await listed(sim, { in_trash: true })).toEqual(expected);
    expect(await listed(sim)).toEqual(["row-4"]);
  });

  test("each data source lists its own rows, and a move takes a row from one to another", async () => {
    const { sim, client, dataSourceId: first } = setUp({ workspaceId: "acme" });
    sim.deliverTo(() => new Response());
    const second = sim.addDataSource();
    sim.seedRows(2);
    sim.createRow({ dataSourceId: second });
    sim.moveRow("row-1", second);
    sim.trashRow("row-3");
    const read = async (dataSourceId) =>
      (await collect(client.catchUp({ dataSourceId, since: new Date(0) }))).map(
        ({ type, id, row }) => `${type} ${id} ${row?.parent.data_source_id ?? dataSourceId}`,
      );
    expect(await read(first)).toEqual([`upsert row-2 ${first}`]);
    expect((await read(second)).sort()).toEqual([`delete row-3 ${second}`, `upsert row-1 ${second}`]);
    expect([idsOf(sim.rows()), idsOf(sim.rows({ dataSourceId: second }))]).toEqual([["row-2"], ["row-1"]]);
    expect(sim.deliveries.map(({ event }) => [event.workspace_id, event.data.parent.data_source_id])).toEqual(
      Array(3).fill(["acme", second]),
    );
  });

  test("a write shows after its delay", async () => {
    const { sim } = setUp({ writeDelayMs: MINUTE });
    sim.createRow();
    sim.clock.advance(MINUTE - 1);
    expect(await listed(sim)).toEqual([]);
    sim.clock.advance(1);
    expect(await listed(sim)).toEqual(["row-1"]);
  });

  test("the cap ends a query with has_more false", async () => {
    const { sim } = setUp({ resultCap: 3 });
    sim.seedRows(4);
    expect(await list(sim)).toMatchObject({
      results: { length: 3 },
      has_more: false,
      request_status: { type: "incomplete" },
    });
  });

  test("the rate limit answers 429 until the next second", async () => {
    const { sim } = setUp({ requestsPerSecond: 1 });
    await query(sim, {});
    expect((await query(sim, {})).headers.get("retry-after")).toBe("1");
    sim.clock.advance(1000);
    expect((await query(sim, {})).status).toBe(200);
  });

  test("a hosted file's address differs on every read", async () => {
    const { sim } = setUp();
    const files = [{ type: "file", file: { url: "https://files.example/a", expiry_time: "" } }];
    sim.createRow({ properties: { Files: { type: "files", files } } });
    const address = async () => (await list(sim)).results[0].properties.Files.files[0].file.url;
    expect(await address()).not.toBe(await address());
  });
});

test.each([
  () => bottariSimulator({ cursor: "ofset" }),
  () => bottariSimulator({ cursors: "offset" }),
  () => bottariSimulator().createRow({ name: "Row" }),
  () => bottariSimulator().seedRows(1, { dataSourceId: "not-added" }),
  () => bottariSimulator().addDataSource("exampleDb001"),
  () => bottariSimulator({ resultCap: 0 }),
  () => bottariSimulator().editRow("nobody"),
  () => bottariSimulator().setCheck("comments", false),
  () => bottariEvent("page.craeted"),
])("misuse %# is refused", (misuse) => {
  expect(misuse).toThrow(expect.objectContaining({ code: "invalid_option" }));
});
