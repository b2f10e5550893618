import { getEventListeners } from "node:events";
import { memoryStore } from "@hooks/core";
import { describe, expect, test } from "vitest";
import { CURSORS, clientOf, collect, cursorRow, failure, idsOf, MINUTE, setUp } from "../../test/support";
import { plainText } from "../index";

function saved(switches = {}, options = {}) {
  const { sim, client, dataSourceId } = setUp(switches);
  const reports = [];
  const base = {
    dataSourceId,
    store: memoryStore(),
    name: "copy",
    onProgress: (each) => reports.push(each),
    ...options,
  };
  const feed = client.catchUp(base);
  return { sim, client, base, feed, reports, run: (into) => collect(feed, into) };
}

const titles = (changes) => changes.map(({ row }) => plainText(row.properties.Name));
const missing = (ids, changes) => {
  const got = new Set(idsOf(changes));
  return ids.filter((id) => !got.has(id));
};

/** Edits the row under each cursor just before the cursor is used. */
function editCursorRows(sim) {
  sim.intercept(async (request) => {
    const { start_cursor } = await request.json();
    if (start_cursor) sim.editRow(cursorRow(start_cursor));
  });
}

describe("positions", () => {
  test("two edits in one minute both arrive", async () => {
    const { sim, run } = saved();
    const { id } = sim.createRow({ title: "First" });
    expect(titles(await run())).toEqual(["First"]);
    sim.clock.advance(35_000);
    sim.editRow(id, { title: "Second" });
    expect(titles(await run())).toEqual(["Second"]);
  });

  test("a local clock ten minutes fast skips nothing", async () => {
    const { sim, base } = saved();
    const clock = { ...sim.clock, now: () => sim.clock.now() + 10 * MINUTE };
    const feed = clientOf(sim, { clock }).catchUp({ ...base, since: new Date(clock.now()) });
    await collect(feed);
    sim.createRow({ title: "Later" });
    expect(titles(await collect(feed))).toEqual(["Later"]);
  });

  test("no live row is repeated for ever", async () => {
    const { sim, run } = saved({ trashLists: "trashed_and_live" });
    sim.createRow();
    await run();
    sim.clock.advance(2 * MINUTE);
    await run();
    expect(await run()).toEqual([]);
  });

  test.each([
    [MINUTE, undefined],
    [5 * MINUTE, 5 * MINUTE],
  ])("a write that shows %i ms late is caught", async (writeDelayMs, overlapMs) => {
    const { sim, run } = saved({ writeDelayMs }, { overlapMs });
    sim.createRow({ title: "Late" });
    sim.clock.advance(writeDelayMs - 1);
    expect(await run()).toEqual([]);
    sim.clock.advance(60 * MINUTE);
    expect(titles(await run())).toEqual(["Late"]);
  });

  test.each([true, false])("a slow run leaves no write behind it (Date header: %s)", async (dateHeader) => {
    const delays = [MINUTE];
    const { sim, run } = saved({ dateHeader, writeDelayMs: () => delays.pop() ?? 0 });
    sim.createRow({ title: "Late" });
    sim.clock.advance(MINUTE - 1000);
    for (let i = 0; i < 150; i++) sim.createRow();
    sim.seedRows(60);
    // By the second request the scan is past the late row's minute, and much newer rows exist.
    sim.intercept(() => {
      if (sim.requestCount() !== 2) return;
      sim.clock.advance(30 * MINUTE);
      sim.createRow();
    });
    expect(titles(await run())).not.toContain("Late");
    expect(titles(await run())).toContain("Late");
  });

  test("a run that breaks off in the newest minute returns to the rows that can still change", async () => {
    const { sim, feed, run } = saved({ tieOrder: "oldest_first" });
    for (let i = 0; i < 300; i++) sim.createRow();
    for await (const { id } of feed) if (id === "row-250") break;
    sim.editRow("row-1", { title: "Edited" });
    expect(titles(await run())).toContain("Edited");
  });

  test("with no Date header the position follows the newest row", async () => {
    const { sim, run } = saved({ dateHeader: false });
    sim.seedRows(300);
    await run();
    sim.createRow();
    expect(titles(await run())).toEqual(["Row 299", "Row 300", "Row 301"]);
  });

  test("`since` applies until there is a position, and `forget` brings it back", async () => {
    const { sim, client, base } = saved();
    sim.seedRows(10);
    const feed = client.catchUp({ ...base, since: new Date(sim.rows()[8].last_edited_time) });
    expect(titles(await collect(feed))).toEqual(["Row 8", "Row 9", "Row 10"]);
    expect(await collect(client.catchUp({ ...base, since: new Date(0) }))).toEqual([]);
    expect(await collect(client.catchUp({ ...base, name: "other" }))).toHaveLength(10);
    expect(await collect(clientOf(sim, { baseUrl: "http://127.0.0.1/v1" }).catchUp(base))).toHaveLength(0);
    await feed.forget();
    expect(await collect(feed)).toHaveLength(3);
  });

  test.each([1, 1000])(
    "a run that breaks off resumes with its unfinished page (%i a minute)",
    async (perMinute) => {
      const { sim, feed, run } = saved();
      const ids = sim.seedRows(1000, { perMinute });
      const handled = [];
      for await (const change of feed) {
        if (handled.length === 650) break;
        handled.push(change);
      }
      const rest = await run();
      expect(missing(ids, [...handled, ...rest])).toEqual([]);
      expect(rest.length).toBeLessThanOrEqual(450);
    },
  );

  test.each([500, 401, 404])("a %i on page 2 is an error, and the next run goes on", async (status) => {
    const { sim, run } = saved();
    const ids = sim.seedRows(250);
    sim.intercept(() => sim.requestCount() > 1 && new Response("{}", { status }));
    const changes = [];
    expect(await failure(run(changes))).toMatchObject({ code: "api_error", status });
    sim.intercept(undefined);
    await run(changes);
    expect(missing(ids, changes)).toEqual([]);
    expect(changes.every(({ type }) => type === "upsert")).toBe(true);
  });
});

describe.each(CURSORS)("with cursors of kind %s", (cursor) => {
  test("250 rows share a minute, and any one is edited before any request", async () => {
    for (const at of [2, 3, 4, 5]) {
      for (const index of [0, 89, 90, 91, 99, 100, 179, 180, 249]) {
        const { sim, client, dataSourceId } = setUp({ cursor, tieOrder: "oldest_first" });
        const ids = sim.seedRows(250, { perMinute: 250 });
        sim.intercept(() => void (sim.requestCount() === at && sim.editRow(ids[index])));
        expect(missing(ids, await collect(client.catchUp({ dataSourceId })))).toEqual([]);
      }
    }
  });

  test("more rows leave the minute at once than two pages overlap by", async () => {
    const { sim, client, dataSourceId } = setUp({ cursor, tieOrder: "oldest_first" });
    const ids = sim.seedRows(400, { perMinute: 400 });
    sim.intercept(() => sim.requestCount() === 3 && ids.slice(0, 70).map(sim.purgeRow));
    expect(missing(ids, await collect(client.catchUp({ dataSourceId })))).toEqual([]);
  });

  test("the caller edits every row that it gets", async () => {
    const { sim, client, dataSourceId } = setUp({ cursor });
    const waiting = new Set(sim.seedRows(1000, { perMinute: 1000 }));
    for await (const { id } of client.catchUp({ dataSourceId })) if (waiting.delete(id)) sim.editRow(id);
    expect(waiting.size).toBe(0);
  });

  test("short and empty pages end nothing early", async () => {
    const { sim, client, dataSourceId } = setUp({ cursor, shortPageRate: 0.4 });
    const ids = sim.seedRows(2000, { perMinute: 300 });
    expect(missing(ids, await collect(client.catchUp({ dataSourceId })))).toEqual([]);
  });
});

describe("a minute that cannot be finished", () => {
  function crowded(switches, options) {
    const setup = saved(switches, options);
    const ids = setup.sim.seedRows(600, { perMinute: 600 });
    const minute = setup.sim.rows()[0].last_edited_time;
    setup.sim.clock.advance(5 * MINUTE);
    return { ...setup, ids, minute, later: setup.sim.seedRows(3) };
  }

  test("pages that never overlap hold the position, and progress says so", async () => {
    const { sim, run, reports, ids, minute, later } = crowded({ cursor: "row_id" });
    editCursorRows(sim);
    const changes = await run();
    expect(missing(later, changes)).toEqual([]);
    expect(missing(ids, changes)).not.toEqual([]);
    expect(reports.at(-1)).toMatchObject({ complete: false, unfinishedMinutes: [new Date(minute)] });

    sim.intercept(undefined);
    expect(missing(ids, await run(changes))).toEqual([]);
    expect(reports.at(-1)).toMatchObject({ complete: true, unfinishedMinutes: [] });
  });

  test("with no store to hold it, the run ends with an error", async () => {
    const { sim, run, minute, later } = crowded({ cursor: "row_id" }, { store: undefined });
    editCursorRows(sim);
    const changes = [];
    expect(await failure(run(changes))).toMatchObject({ code: "scan_unsettled", details: { from: minute } });
    expect(missing(later, changes)).toEqual([]);
  });

  test("a gap outlives a run that breaks off after it", async () => {
    const { sim, feed, run, ids } = crowded({ cursor: "row_id" });
    sim.clock.advance(600 * MINUTE);
    const stopAt = sim.seedRows(500)[400];
    editCursorRows(sim);
    const changes = [];
    for await (const change of feed) if (changes.push(change) && change.id === stopAt) break;
    sim.intercept(undefined);
    await run(changes);
    expect(missing(ids, await run(changes))).toEqual([]);
  });

  test("cursors that are always rejected are an error, after the later rows", async () => {
    const { sim, run, later } = crowded();
    sim.intercept(
      async (request) => (await request.json()).start_cursor && new Response("{}", { status: 400 }),
    );
    const changes = [];
    expect(await failure(run(changes))).toMatchObject({ code: "cursor_rejected" });
    expect(missing(later, changes)).toEqual([]);
  });

  test.each(["first_page", "last_page"])(
    "one past the cap is named each time (notice: %s)",
    async (capNotice) => {
      const { sim, run, ids, minute, later } = crowded({ resultCap: 450, capNotice });
      sim.trashRow(later.pop());
      const changes = [];
      const error = await failure(run(changes));
      expect(error).toMatchObject({ code: "result_cap_exceeded", details: { from: minute, inTrash: false } });
      expect(error.message).toContain(minute);
      expect(missing(later, changes)).toEqual([]);
      expect(changes.at(-1).type).toBe("delete");
      expect(await failure(run())).toMatchObject({ code: "result_cap_exceeded" });

      for (const id of ids.slice(0, 200)) sim.editRow(id);
      expect(missing(ids, await run())).toEqual([]);
    },
  );

  test.each([1, 70, 440])("the cap is stepped past at %i rows a minute", async (perMinute) => {
    const { sim, run } = saved({ resultCap: 450 });
    const ids = sim.seedRows(2000, { perMinute });
    expect(missing(ids, await run())).toEqual([]);
  });
});

describe("the trash", () => {
  test.each([
    ["all", false, ["row-1"]],
    ["recent", true, ["row-1"]],
    ["recent", false, []],
    ["none", true, []],
  ])("trash: %s, when trashing changes the time: %s", async (trash, trashChangesTime, expected) => {
    const { sim, run } = saved({ trashChangesTime, trashLists: "trashed_and_live" }, { trash });
    sim.seedRows(3);
    await run();
    sim.trashRow("row-1");
    expect(await run()).toMatchObject(
      expected.map((id) => ({ type: "delete", id, row: { in_trash: true } })),
    );
  });

  test("it is read last, so a row trashed during the run ends deleted", async () => {
    const { sim, run } = saved();
    sim.seedRows(150);
    sim.intercept(() => void (sim.requestCount() === 2 && sim.trashRow("row-1")));
    expect((await run()).filter(({ id }) => id === "row-1").map(({ type }) => type)).toEqual([
      "upsert",
      "delete",
    ]);
  });

  test("a provider that refuses `in_trash` is an error", async () => {
    const { sim, run } = saved();
    sim.intercept(async (request) => (await request.json()).in_trash && new Response("{}", { status: 400 }));
    expect(await failure(run())).toMatchObject({ code: "api_error", status: 400 });
  });
});

describe("odd answers", () => {
  const row = (id, time = "2026-01-01T00:00:00.000Z") => ({ id, last_edited_time: time, properties: {} });
  function answering(body) {
    const setup = saved({}, { trash: "none" });
    setup.sim.intercept(() => Response.json(body));
    return setup;
  }

  test.for(["in_trash", "archived"])("a row marked `%s` in a live listing is no upsert", async (field) => {
    const { run } = answering({ results: [row("a"), { ...row("b"), [field]: true }], has_more: false });
    expect((await run()).filter(({ type }) => type === "upsert").map(({ id }) => id)).toEqual(["a"]);
  });

  test("partial rows are reported and give no change, even a page of them", async () => {
    const { sim, run, reports } = saved();
    const ids = sim.seedRows(400);
    for (const id of ids.slice(100, 350)) sim.editRow(id, { partial: true });
    expect(await run()).toHaveLength(150);
    expect(reports.flatMap(({ partialIds }) => partialIds).sort()).toEqual(ids.slice(100, 350).sort());
    expect(reports.at(-1)).toMatchObject({ partialRows: 250, complete: true });
  });

  test("an odd field stops nothing, and is passed on as sent", async () => {
    const odd = { ...row("a"), icon: 7, extra: true, properties: { Name: null, New: { type: "hologram" } } };
    const { run, reports } = answering({ results: [odd, row("b", null), row("c")], has_more: false });
    expect((await run()).map((change) => change.row)).toEqual([odd, row("c")]);
    expect(reports.at(-1).partialIds).toEqual(["b"]);
  });

  test("a result with no id is an error after the other rows", async () => {
    const changes = [];
    const { run } = answering({ results: [null, row("a")], has_more: false });
    expect(await failure(run(changes))).toMatchObject({ code: "api_unreadable" });
    expect(idsOf(changes)).toEqual(["a"]);
  });

  test.each([
    {},
    { results: [] },
    { results: [], has_more: true, next_cursor: null },
    { results: [row("a", "2026-02-01T00:00:00Z"), row("b")], has_more: false },
  ])("%j is an error and not an end", async (body) => {
    expect(await failure(answering(body).run())).toMatchObject({ code: "api_unreadable" });
  });

  test("a provider that ignores cursors and the filter is an error and not a loop", async () => {
    const { run } = answering({ results: [row("a"), row("b")], has_more: true, next_cursor: "again" });
    expect(await failure(run())).toMatchObject({ code: "api_unreadable" });
  });

  test("an order that changes within a minute is never taken for complete", async () => {
    const { sim, run } = saved({}, { store: undefined, trash: "none" });
    const rows = Array.from({ length: 300 }, (_, index) => row(`row-${index}`));
    sim.intercept(async (request) => {
      const { filter, start_cursor = 0, page_size } = await request.json();
      const stride = [7, 11, 13, 17, 19, 23, 29][sim.requestCount() % 7];
      const all = filter.last_edited_time.on_or_after > rows[0].last_edited_time ? [] : rows;
      const order = all.map((_, index) => all[(index * stride) % 300]);
      const end = Number(start_cursor) + page_size;
      return Response.json({
        results: order.slice(start_cursor, end),
        has_more: end < all.length,
        next_cursor: `${end}`,
      });
    });
    expect(await failure(run())).toMatchObject({ code: "scan_unsettled" });
  });
});

describe("cost on a quiet source", () => {
  async function measure(count, perMinute) {
    const { sim, run } = saved({}, { trash: "none" });
    sim.seedRows(count, { perMinute });
    expect(await run()).toHaveLength(count);
    return sim.requestCount() / Math.ceil(count / 100);
  }

  test.each([1, 2, 3, 4, 5])("%i rows a minute take at most 1.1 times plain paging", async (perMinute) => {
    expect(await measure(3000, perMinute)).toBeLessThanOrEqual(1.1);
  });

  test.each([6, 34, 49, 50, 51, 99, 100, 101, 110, 149, 191, 250, 1000, 3000])(
    "%i rows a minute take at most 2.5 times",
    async (perMinute) => {
      for (const count of [200, 300, 3000]) expect(await measure(count, perMinute)).toBeLessThanOrEqual(2.5);
    },
  );

  test("so do minutes just under the cap", async () => {
    expect(await measure(19_900, 9950)).toBeLessThanOrEqual(2.5);
  });
});

describe("stopping", () => {
  function hanging(options) {
    const { sim, dataSourceId } = setUp();
    sim.seedRows(250);
    const hung = [];
    const fetch = (url, init) =>
      sim.requestCount() === 0
        ? sim.fetch(url, init)
        : new Promise((_, reject) => {
            hung.push(init.signal);
            init.signal.addEventListener("abort", reject);
          });
    return { hung, feed: clientOf(sim, { fetch }).catchUp({ dataSourceId, ...options }) };
  }
  const turn = () => new Promise((resolve) => setImmediate(resolve));

  test("a break cancels the page that was being fetched ahead", async () => {
    const { signal } = new AbortController();
    const { hung, feed } = hanging({ signal });
    for await (const page of feed.pages()) {
      expect(page).toHaveLength(100);
      await turn();
      break;
    }
    await turn();
    expect(hung.map(({ aborted }) => aborted)).toEqual([true]);
    expect(getEventListeners(signal, "abort")).toEqual([]);
  });

  test("a signal rejects the run with its reason", async () => {
    const controller = new AbortController();
    const reason = new Error("stop");
    const running = failure(collect(hanging({ signal: controller.signal }).feed));
    await turn();
    controller.abort(reason);
    expect(await running).toBe(reason);
  });
});
