import { createMirror, memoryStore } from "@hooks/core";
import { describe, expect, test } from "vitest";
import { applyTo, CURSORS, failure, liveRows, MINUTE, setUp } from "../test/support";
import { bottariWebhooks } from "./index";

const DAY = 1440 * MINUTE;

function mirrored(switches = {}, options = {}) {
  const { sim, client, dataSourceId } = setUp(switches);
  const { now } = sim.clock;
  const copy = new Map();
  const applied = [];
  const mirror = createMirror({
    source: client.source({ dataSourceId, ...options }),
    store: memoryStore({ now }),
    name: "copy",
    now,
    apply(changes) {
      applied.push(...changes);
      applyTo(copy, changes);
    },
  });
  const webhooks = bottariWebhooks({ secret: sim.secret });
  const subscribe = () =>
    sim.deliverTo(async (request) => {
      await mirror.notify(await webhooks.verify({ body: await request.text(), headers: request.headers }));
      return new Response();
    });
  async function syncAfter(ms) {
    await sim.advance(ms);
    return mirror.sync();
  }
  /** One pass whose time runs out after this many answers. */
  function syncWithin(answers) {
    const budget = new AbortController();
    const last = sim.requestCount() + answers;
    sim.intercept(async () => {
      if (sim.requestCount() <= last) return;
      await new Promise((resolve) => setImmediate(resolve));
      budget.abort();
    });
    return mirror.sync({ signal: budget.signal });
  }
  return { sim, mirror, copy, applied, subscribe, syncAfter, syncWithin };
}

function recordQueries(sim) {
  const bodies = [];
  sim.intercept(async (request) => void bodies.push(await request.json()));
  return bodies;
}

test("with no events, a comparison finds purged, moved and restored rows", async () => {
  const { sim, mirror, copy, applied, syncAfter } = mirrored();
  sim.seedRows(5);
  sim.trashRow("row-3");
  await mirror.sync();
  applied.length = 0;
  sim.purgeRow("row-1");
  sim.moveRow("row-2");
  sim.restoreRow("row-3");
  sim.trashRow("row-4");
  await syncAfter(10 * MINUTE);
  expect(applied.map(({ type, id }) => `${type} ${id}`)).toEqual(["delete row-4"]);
  await syncAfter(DAY);
  expect(copy).toEqual(liveRows(sim));
  expect(applied).toHaveLength(4);
});

test.each(["editRow", "trashRow", "purgeRow", "moveRow"])(
  "an event brings %s into the copy as soon as the write shows",
  async (write) => {
    const { sim, mirror, copy, subscribe, syncAfter } = mirrored({ writeDelayMs: MINUTE });
    sim.seedRows(3);
    await mirror.sync();
    subscribe();
    sim[write]("row-2");
    const { nextDueAt } = await syncAfter(0);
    expect(copy).not.toEqual(liveRows(sim));
    expect(nextDueAt.getTime()).toBe(sim.clock.now() + MINUTE);
    await syncAfter(MINUTE);
    expect(copy).toEqual(liveRows(sim));
  },
);

test("1,000 events about 100 rows cost at most 10 requests, each filtered by time", async () => {
  const { sim, mirror, copy, subscribe, syncAfter } = mirrored({ trashLists: "trashed_and_live" });
  const ids = sim.seedRows(3000);
  for (const id of ids.slice(1000, 2000)) sim.trashRow(id);
  await mirror.sync();
  subscribe();
  for (let i = 0; i < 1000; i++) sim.editRow(ids[i % 100], { title: `Edit ${i}` });
  const bodies = recordQueries(sim);
  await syncAfter(0);
  await syncAfter(MINUTE);
  expect(copy).toEqual(liveRows(sim));
  expect(bodies.length).toBeLessThanOrEqual(10);
  expect(bodies.filter(({ filter }) => !filter)).toEqual([]);
});

test("an event before the first load does not load twice", async () => {
  const { sim, copy, subscribe, syncAfter } = mirrored();
  sim.seedRows(150);
  subscribe();
  sim.createRow();
  await syncAfter(0);
  expect(copy).toEqual(liveRows(sim));
  expect(sim.requestCount()).toBe(3);
});

test("an edit behind the first load arrives while that load is still under way", async () => {
  const { sim, copy, subscribe, syncWithin } = mirrored();
  sim.seedRows(2000);
  await syncWithin(3);
  subscribe();
  const edited = sim.editRow("row-1", { title: "Edited" });
  await sim.advance();
  await syncWithin(3);
  expect(copy.get("row-1")).toEqual(edited);
  expect(copy.size).toBeLessThan(2000);
});

test.each(CURSORS)("passes of two requests finish a crowded minute and its trash (%s)", async (cursor) => {
  const { sim, copy, syncWithin } = mirrored({ cursor });
  for (const id of sim.seedRows(1500, { perMinute: 1500 }).slice(900)) sim.trashRow(id);
  // The first load, then a timed catch-up.
  for (const trashed of ["row-1", "row-2"]) {
    sim.trashRow(trashed);
    let passes = 1;
    while ((await syncWithin(2)).outcome === "out_of_time" && passes < 40) passes++;
    expect(passes).toBeGreaterThan(5);
    expect(passes).toBeLessThan(40);
    expect(copy).toEqual(liveRows(sim));
    sim.clock.advance(10 * MINUTE);
  }
});

test("a hosted file's new address is no change, but a new file is", async () => {
  const { sim, mirror, applied, syncAfter } = mirrored();
  const attach = (name) => {
    const file = { url: `https://files.example/${name}`, expiry_time: "" };
    return { properties: { Files: { type: "files", files: [{ name, type: "file", file }] } } };
  };
  const { id } = sim.createRow(attach("a"));
  await mirror.sync();
  sim.editRow(id, attach("b"));
  await syncAfter(1000);
  await syncAfter(DAY);
  expect(applied.map(({ row }) => row.properties.Files.files[0].name)).toEqual(["a", "b"]);
});

test('with trash: "none" a comparison still deletes, and the trash is never asked for', async () => {
  const { sim, mirror, copy, syncAfter } = mirrored({}, { trash: "none" });
  const bodies = recordQueries(sim);
  sim.seedRows(2);
  await mirror.sync();
  sim.trashRow("row-1");
  await syncAfter(10 * MINUTE);
  await syncAfter(DAY);
  expect([...copy.keys()]).toEqual(["row-2"]);
  expect(bodies.filter(({ in_trash }) => in_trash)).toEqual([]);
});

describe("nothing is deleted", () => {
  async function loaded(switches) {
    const setup = mirrored(switches);
    const ids = setup.sim.seedRows(400);
    await setup.mirror.sync();
    return { ...setup, ids };
  }

  test("for a partial result", async () => {
    const { sim, copy, syncAfter } = await loaded();
    sim.editRow("row-1", { partial: true });
    await syncAfter(DAY);
    expect(copy.size).toBe(400);
  });

  test.each([401, 404, 500])("for a %i in the middle of a comparison", async (status) => {
    const { sim, copy, syncAfter } = await loaded();
    const first = sim.requestCount() + 1;
    sim.intercept(() => sim.requestCount() > first && new Response("{}", { status }));
    expect(await failure(syncAfter(DAY))).toMatchObject({ code: "api_error", status });
    expect(copy.size).toBe(400);
  });

  test("for a minute past the cap, until that minute can be read", async () => {
    const { sim, copy, ids, syncAfter } = await loaded({ resultCap: 250 });
    for (const id of ids.slice(0, 300)) sim.editRow(id);
    sim.purgeRow("row-400");
    expect(await failure(syncAfter(DAY))).toMatchObject({ code: "result_cap_exceeded" });
    expect(copy.size).toBe(400);
    for (const id of ids.slice(0, 100)) sim.editRow(id);
    await syncAfter(10 * MINUTE);
    expect(copy).toEqual(liveRows(sim));
  });

  test("for a minute that stays past the cap, while older rows are still compared daily", async () => {
    const { sim, copy, ids, syncAfter } = await loaded({ resultCap: 250 });
    sim.trashRow("row-350");
    await syncAfter(10 * MINUTE);
    for (const id of ids.slice(0, 300)) sim.editRow(id);
    await failure(syncAfter(DAY));
    expect(copy.has("row-350")).toBe(false);
    sim.restoreRow("row-350");
    for (const _day of [1, 2]) await failure(syncAfter(DAY));
    expect(copy.has("row-350")).toBe(true);
  });

  test("for a minute that will not settle", async () => {
    const { sim, copy, ids, syncAfter } = await loaded();
    for (const id of ids) sim.editRow(id);
    sim.intercept(async (request) => {
      if ((await request.json()).start_cursor) return Response.json({ results: [], has_more: false });
    });
    expect(await failure(syncAfter(DAY))).toMatchObject({ code: "scan_unsettled" });
    expect(copy.size).toBe(400);
  });
});
