import { createMirror, memoryStore } from "@hooks/core";
import { describe, expect, test } from "vitest";
import { applyTo, CURSORS, failure, liveRows, MINUTE, query, setUp } from "../../test/support";
import { bottariWebhooks } from "../index";

const DAY = 1440 * MINUTE;

function mirrored(switches = {}, options = {}) {
  const { sim, client, dataSourceId } = setUp(switches);
  const { now } = sim.clock;
  const copy = new Map();
  const applied = [];
  const refused = new Set();
  const mirror = createMirror({
    source: client.source({ dataSourceId, ...options }),
    store: memoryStore({ now }),
    name: "copy",
    now,
    onError() {},
    apply(changes) {
      if (changes.some(({ id }) => refused.has(id))) throw new Error("Refused");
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
  return { sim, mirror, copy, applied, refused, subscribe, syncAfter, syncWithin };
}

function recordQueries(sim) {
  const bodies = [];
  sim.intercept(async (request) => void bodies.push(await request.json()));
  return bodies;
}

function rewriting(sim, rewrite) {
  sim.intercept(async (request) => {
    sim.intercept(undefined);
    const body = await (
      await sim.fetch(request.url, { method: "POST", headers: request.headers, body: await request.text() })
    ).json();
    rewriting(sim, rewrite);
    return Response.json({ ...body, results: rewrite(body.results) });
  });
}

const newsIn = (applied) => applied.flatMap(({ id, isNew, backfill }) => (isNew && !backfill ? id : []));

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
  expect(sim.requestCount()).toBe(2);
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
    return { properties: { Files: { type: "files", files: [{ name: "scan.pdf", type: "file", file }] } } };
  };
  const { id } = sim.createRow(attach("a"));
  await mirror.sync();
  sim.editRow(id, attach("b"));
  await syncAfter(1000);
  await syncAfter(DAY);
  expect(applied.map(({ row }) => new URL(row.properties.Files.files[0].file.url).pathname)).toEqual([
    "/a",
    "/b",
  ]);
});

test("only the signature of a hosted file's address is ignored", async () => {
  const { sim, mirror, applied, syncAfter } = mirrored();
  function attach(query) {
    const file = { url: `https://files.example/download?${query}`, expiry_time: "" };
    return { properties: { Files: { type: "files", files: [{ name: "scan.pdf", type: "file", file }] } } };
  }
  const { id } = sim.createRow(attach("versionId=1&X-Amz-Date=1&X-Amz-Signature=a"));
  await mirror.sync();
  for (const [query, changes] of [
    ["versionId=1&X-Amz-Date=2&X-Amz-Signature=b", 1],
    ["Expires=3&versionId=1&Signature=c&Key-Pair-Id=k", 1],
    ["versionId=1&sv=4&se=4&sig=d", 1],
    ["versionId=2&sv=4&se=4&sig=d", 2],
  ]) {
    sim.editRow(id, attach(query));
    await syncAfter(1000);
    expect(applied).toHaveLength(changes);
  }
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

test("the move of a page that the copy does not hold costs no request", async () => {
  const { sim, mirror, subscribe, syncAfter } = mirrored();
  const [id] = sim.seedRows(1, { dataSourceId: sim.addDataSource() });
  await mirror.sync();
  subscribe();
  const bodies = recordQueries(sim);
  sim.moveRow(id);
  await syncAfter(0);
  await syncAfter(MINUTE);
  expect(bodies).toEqual([]);
});

test("an edit's event does not read the trash, and a trashing's event starts no comparison", async () => {
  const { sim, mirror, subscribe, syncAfter, applied } = mirrored();
  sim.seedRows(500);
  await mirror.sync();
  subscribe();
  const bodies = recordQueries(sim);
  sim.editRow("row-1");
  await syncAfter(0);
  sim.trashRow("row-2");
  await syncAfter(0);
  expect(bodies.map(({ in_trash }) => in_trash)).toEqual([undefined, true, true]);
  expect(applied.at(-1)).toMatchObject({ type: "delete", id: "row-2", reason: "trashed" });
});

test.each([true, false])(
  "rows trashed in a minute that is past the cap are deleted (their time moves: %s)",
  async (trashChangesTime) => {
    const { sim, mirror, copy, syncAfter } = mirrored({ resultCap: 250, trashChangesTime });
    const ids = sim.seedRows(400);
    await mirror.sync();
    for (const id of ids.slice(0, 300)) sim.editRow(id);
    for (const id of ids.slice(0, 300)) sim.trashRow(id);
    await syncAfter(5 * MINUTE);
    expect(copy).toEqual(liveRows(sim));
    const bodies = recordQueries(sim);
    await syncAfter(5 * MINUTE);
    expect(bodies.length).toBeLessThanOrEqual(3);
    expect((await mirror.status()).lastCompleteAt).toEqual(new Date(sim.clock.now()));
  },
);

test.each(["all", "recent"])("an edit that a trashing hid is not claimed, with trash %s", async (trash) => {
  const { sim, mirror, copy, subscribe, syncAfter } = mirrored({ trashChangesTime: true }, { trash });
  sim.seedRows(2);
  await mirror.sync();
  let editedAt = 0;
  // After the check has read the edits, and before it reads the trash.
  sim.intercept(async (request) => {
    sim.intercept(undefined);
    const response = await query(sim, await request.json());
    sim.clock.advance(1000);
    editedAt = sim.clock.now();
    sim.editRow("row-1", { title: "Hidden" });
    sim.clock.advance(1000);
    return response;
  });
  await syncAfter(5 * MINUTE);
  sim.trashRow("row-1");
  await sim.advance(1000);
  subscribe();
  sim.editRow("row-2", { title: "Seen" });
  await syncAfter(1000);
  const titles = [...copy.values()].map((row) => row.properties.Name.title[0].plain_text);
  expect(titles).toEqual(["Row 1", "Seen"]);
  expect((await mirror.status()).lastCompleteAt.getTime()).toBeLessThan(editedAt);
});

test("changes say whether a row is new, whether it is history, where it is and why it went", async () => {
  const { sim, mirror, applied, syncAfter } = mirrored();
  const { dataSourceId } = sim;
  sim.seedRows(2);
  await mirror.sync();
  sim.editRow("row-1");
  await syncAfter(5 * MINUTE);
  sim.createRow();
  sim.purgeRow("row-2");
  await syncAfter(DAY);
  expect(applied).toMatchObject([
    { id: "row-1", dataSourceId, isNew: true, backfill: true },
    { id: "row-2", dataSourceId, isNew: true, backfill: true },
    { id: "row-1", dataSourceId, isNew: false, backfill: false },
    { id: "row-3", dataSourceId, isNew: true, backfill: false },
    { id: "row-2", dataSourceId, type: "delete", reason: "missing" },
  ]);
});

test.each([
  ["a comparison", "row-2", () => DAY],
  ["a comparison", "row-250", () => DAY],
  ["an edit", "row-2", (sim, id) => sim.editRow(id) && 5 * MINUTE],
])("when %s brings %s, which the first load set aside, it is still history", async (_, id, prepare) => {
  const { sim, mirror, applied, refused, syncAfter, copy } = mirrored();
  sim.seedRows(250);
  refused.add(id);
  await failure(mirror.sync());
  await failure(syncAfter(prepare(sim, id)));
  refused.clear();
  const created = sim.createRow();
  await syncAfter(10 * MINUTE);
  expect([copy.size, newsIn(applied)]).toEqual([251, [created.id]]);
});

describe("a row that comes without its content", () => {
  const withheld = (ids) => (results) =>
    results.map((row) => (ids.has(row.id) ? { object: "page", id: row.id } : row));

  test("is read again, and is news or history as it would have been", async () => {
    const { sim, mirror, copy, applied, syncAfter } = mirrored();
    function withholdOnce(...ids) {
      const left = new Set(ids);
      rewriting(sim, (results) => {
        const sent = withheld(left)(results);
        for (const { id } of results) left.delete(id);
        return sent;
      });
    }
    sim.seedRows(250);
    withholdOnce("row-2", "row-240");
    await mirror.sync();
    expect(copy).toEqual(liveRows(sim));
    sim.editRow("row-1", { title: "Edited" });
    const first = sim.createRow();
    sim.clock.advance(3 * MINUTE);
    const second = sim.createRow();
    withholdOnce("row-1", first.id);
    await syncAfter(3 * MINUTE);
    expect([copy, newsIn(applied).sort()]).toEqual([liveRows(sim), [first.id, second.id]]);
  });

  test.each(["is sent whole", "is purged"])("is failing, at little cost, until it %s", async (ending) => {
    const { sim, mirror, copy, syncAfter } = mirrored();
    sim.seedRows(2000);
    await mirror.sync();
    const loadedAt = (await mirror.status()).lastCompleteAt;
    const ids = new Set(["row-5", "row-1900"]);
    rewriting(sim, withheld(ids));
    await failure(syncAfter(DAY));
    const before = sim.requestCount();
    await failure(syncAfter(5 * MINUTE));
    // Each request is counted twice, because it is passed on.
    expect(sim.requestCount() - before).toBeLessThanOrEqual(2 * 8);
    const { lastCompleteAt, failing } = await mirror.status();
    expect(failing).toMatchObject([
      { code: "listing_incomplete", message: expect.stringContaining("row-5") },
    ]);
    expect([copy.size, lastCompleteAt < loadedAt.getTime() + DAY + 5 * MINUTE]).toEqual([2000, true]);
    if (ending === "is purged") for (const id of ids) sim.purgeRow(id);
    ids.clear();
    for (const _check of [1, 2]) await syncAfter(5 * MINUTE);
    expect(await mirror.status()).toMatchObject({ failing: [], lastCompleteAt: new Date(sim.clock.now()) });
  });

  test("and then goes, voids the comparison that counted it as seen", async () => {
    const { sim, mirror, copy, syncAfter, syncWithin } = mirrored();
    sim.seedRows(4000);
    await mirror.sync();
    sim.clock.advance(MINUTE);
    const editedAt = sim.clock.now();
    sim.editRow("row-5", { title: "Never read" });
    rewriting(sim, withheld(new Set(["row-5"])));
    await failure(syncAfter(DAY));
    sim.purgeRow("row-5");
    for (let passes = 1; copy.has("row-5"); passes++) {
      expect((await mirror.status()).lastComparedAt.getTime()).toBeLessThan(editedAt);
      expect(passes).toBeLessThan(20);
      sim.clock.advance(5 * MINUTE);
      await syncWithin(20);
    }
    await syncWithin(Infinity);
    expect((await mirror.status()).lastComparedAt.getTime()).toBeGreaterThan(editedAt + DAY);
  });
});

test("a rebuild into a table that was not emptied leaves no orphans", async () => {
  const { sim, mirror, copy, applied } = mirrored();
  sim.seedRows(3);
  await mirror.sync();
  sim.purgeRow("row-2");
  await mirror.forget();
  await mirror.sync();
  expect(copy).toEqual(liveRows(sim));
  expect(applied.slice(3).map(({ type }) => type)).toEqual(["upsert", "upsert", "delete"]);
});

describe("when Bottari is not as assumed", () => {
  test.each([
    ["no `properties`", ({ properties, ...row }) => ({ ...row, cells: properties })],
    ["only an id", ({ id }) => ({ id })],
    ["another `object`", (row) => ({ ...row, object: "row" })],
  ])("rows with %s are an error, not an empty copy", async (_, bend) => {
    const { sim, mirror } = mirrored();
    sim.seedRows(3);
    rewriting(sim, (results) => results.map(bend));
    expect((await failure(mirror.sync())).message).toMatch(/`properties`.*`fetch`/);
    expect((await mirror.status()).lastCompleteAt).toBeUndefined();
  });

  test("a result that is no row is left out", async () => {
    const { sim, mirror, copy } = mirrored();
    sim.seedRows(3);
    rewriting(sim, (results) =>
      results.map((row) => (row.id === "row-2" ? { ...row, object: "data_source" } : row)),
    );
    await mirror.sync();
    expect([...copy.keys()]).toEqual(["row-1", "row-3"]);
  });

  test("a refusal of `in_trash` names the option to set, and edits still arrive", async () => {
    const { sim, mirror, copy, syncAfter } = mirrored();
    await mirror.sync();
    sim.intercept(async (request) => (await request.json()).in_trash && new Response("{}", { status: 400 }));
    sim.createRow();
    expect((await failure(syncAfter(5 * MINUTE))).message).toContain('`trash: "none"`');
    expect(copy.size).toBe(1);
  });

  test("pages shrink while large ones get 504, in a crowded minute too", async () => {
    const { sim, mirror, copy } = mirrored();
    sim.seedRows(400, { perMinute: 200 });
    sim.intercept(
      async (request) => (await request.json()).page_size > 50 && new Response("", { status: 504 }),
    );
    await mirror.sync();
    expect(copy).toEqual(liveRows(sim));
  });
});

describe("nothing is deleted", () => {
  async function loaded(switches) {
    const setup = mirrored(switches);
    const ids = setup.sim.seedRows(400);
    await setup.mirror.sync();
    return { ...setup, ids };
  }

  test.each([1, 2, 4])(
    "for an empty answer to request %i, nor for two, though a real mass removal arrives",
    async (nth) => {
      const { sim, copy, ids, syncAfter } = await loaded();
      for (const times of [1, 2]) {
        let seen = 0;
        sim.intercept(async (request) => {
          const { in_trash, filter } = await request.json();
          const isComparing =
            !in_trash && (seen > 0 || filter.last_edited_time.on_or_after.startsWith("1970"));
          return (
            isComparing &&
            ++seen >= nth &&
            seen < nth + times &&
            Response.json({ results: [], has_more: false })
          );
        });
        await syncAfter(DAY);
        expect([seen > nth, copy.size]).toEqual([true, 400]);
      }
      for (const id of ids) sim.purgeRow(id);
      await syncAfter(DAY);
      expect(copy.size).toBe(0);
    },
  );

  test("for a partial result", async () => {
    const { sim, copy, syncAfter } = await loaded();
    sim.editRow("row-1", { partial: true });
    await failure(syncAfter(DAY));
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
