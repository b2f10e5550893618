import { isDeepStrictEqual } from "node:util";
import { createMirror, HooksError, memoryStore } from "@hooks/core";
import { seededRandom, virtualClock } from "@hooks/core/testing";
import { expect, test } from "vitest";
import { failingSeeds } from "../../../core/test/support/seeds";
import { dyingStore, withAfterStep } from "../../../core/test/support/unreliable";
import { applyTo, CURSORS, clientOf, cursorRow, liveRows, MINUTE, query } from "../../test/support";
import { bottariSimulator } from "../testing";

const HISTORIES = Number(process.env.HISTORIES ?? 200);
const timeout = 60_000 + HISTORIES * 500;
const DAY = 1440 * MINUTE;

class Crash extends Error {}

const firstTitle = (id) => id.replace("row-", "Row ");
let claimsChecked = 0;

/** A random source under random switches. With `vanishing`, rows also do what only a comparison can find. */
function world(seed, { vanishing }) {
  const random = seededRandom(seed);
  const below = (limit) => Math.floor(random() * limit);
  const pick = (...choices) => choices[below(choices.length)];
  const switches = {
    seed,
    cursor: pick(...CURSORS),
    tieOrder: pick("oldest_first", "newest_first", "shuffled"),
    trashChangesTime: pick(true, false),
    trashLists: pick("trashed", "trashed_and_live"),
    writeDelayMs: pick(0, MINUTE, () => below(MINUTE + 1)),
    resultCap: pick(10_000, 300),
    capNotice: pick("first_page", "last_page"),
    shortPageRate: pick(0, 0, 0.2),
    requestsPerSecond: pick(undefined, 3),
    dateHeader: pick(true, true, false),
    dropRate: pick(0, 0.3, 1),
    duplicateRate: 0.2,
    reorder: true,
  };
  const sim = bottariSimulator({ ...switches, clock: virtualClock(new Date(1.8e12 + below(MINUTE))) });
  const ids = sim.seedRows(110 + below(220), { perMinute: pick(1, 5, 60, 130, 250) });
  const states = new Map(ids.map((id) => [id, "live"]));
  const everGone = new Set();
  const wronglyDeleted = [];
  let edits = 0;
  /** Each row's titles over time, none while it is not live. No two edits give the same one. */
  const versions = new Map(
    ids.map((id) => [id, [{ at: -Infinity, title: firstTitle(id), traceless: false }]]),
  );
  let wrongAnswerAt = -Infinity;
  let refusedIds = [];

  function remember(id, traceless, edited = undefined) {
    const own = versions.get(id) ?? [{ at: -Infinity }];
    const latest = edited ?? own.findLast(({ title }) => title)?.title ?? firstTitle(id);
    versions.set(id, [
      ...own,
      { at: sim.clock.now(), title: states.get(id) === "live" ? latest : undefined, traceless },
    ]);
  }

  /** Guarantee 8: the rows that are older than a claim allows. A write may show a minute late. */
  function rowsBehind(claimedAt, { compared }) {
    // What a wrong answer hid from a read by time, Bottari did not list.
    if (!claimedAt || (!compared && wrongAnswerAt >= claimedAt)) return [];
    const behind = [...versions].filter(([id, own]) => {
      if (!compared && own.some(({ traceless }) => traceless)) return false;
      const since = own.slice(
        own.findLastIndex(({ at }) => at + (switches.writeDelayMs ? MINUTE : 0) < claimedAt),
      );
      const held = copy.get(id)?.properties.Name.title[0].plain_text;
      return !since.some(({ title }) => title === held);
    });
    return behind.map(([id]) => id);
  }

  function write(id = pick(...ids), roll = random()) {
    const state = states.get(id);
    const become = (next, method, ...rest) => {
      sim[method](id, ...rest);
      states.set(id, next);
      if (next !== "live") everGone.add(id);
      if (vanishing) remember(id, method !== "editRow" && method !== "trashRow", rest[0]?.title);
    };
    if (roll < 0.1) {
      ids.push(sim.createRow().id);
      states.set(ids.at(-1), "live");
      if (vanishing) remember(ids.at(-1), false);
    } else if (state === "trashed" && (vanishing || switches.trashChangesTime)) become("live", "restoreRow");
    else if (state === "elsewhere") become("live", "moveRow", sim.dataSourceId);
    else if (state !== "live") return;
    else if (roll < 0.3) become("trashed", "trashRow");
    else if (vanishing && roll < 0.38) become("purged", "purgeRow");
    else if (vanishing && roll < 0.46) become("elsewhere", "moveRow");
    else become("live", "editRow", { title: `Edit ${edits++}` });
  }

  /** Returns to a few rows, so that some are edited twice in a minute, or trashed and then restored. */
  const writeSome = (most) => {
    for (let count = below(most + 1); count > 0; count--) write(random() < 0.3 ? ids[below(8)] : undefined);
  };

  async function withPartialRows(body) {
    sim.intercept(undefined);
    const response = await query(sim, body).finally(() => sim.intercept(misbehave));
    if (!response.ok) return response;
    const list = await response.json();
    const results = list.results.map((row) => (random() < 0.2 ? { object: "page", id: row.id } : row));
    return Response.json({ ...list, results }, { headers: response.headers });
  }

  async function misbehave(request) {
    const body = await request.json();
    const { start_cursor } = body;
    if (start_cursor && random() < 0.3) write(cursorRow(start_cursor));
    if (random() < 0.6) writeSome(pick(2, 6, 30));
    if (random() < 0.2) sim.clock.advance(below(40_000));
    const roll = random();
    if (roll < 0.03) return new Response(null, { status: 429, headers: { "retry-after": `${below(20)}` } });
    if (roll < 0.06) return new Response("<html>", { status: pick(409, 500, 529) });
    if (roll < 0.08) throw new Error("The connection was cut");
    if (roll < 0.14 && vanishing && wrongAnswerAt === -Infinity) {
      wrongAnswerAt = sim.clock.now();
      return Response.json({ results: [], has_more: false });
    }
    if (roll > 0.95 && vanishing && !body.in_trash) return withPartialRows(body);
  }

  const copy = new Map();
  let troubled = true;
  return {
    sim,
    copy,
    below,
    rowsBehind,
    wasMisled: () => wrongAnswerAt > -Infinity,
    /** At either of two addresses. */
    newClient: () =>
      clientOf(sim, {
        maxRetries: pick(0, 5) + Number(switches.requestsPerSecond !== undefined),
        baseUrl: pick("http://localhost/v1", "http://127.0.0.1/v1"),
      }),
    /** Writes to the copy, unless the process dies first. */
    apply(changes) {
      if (troubled && (random() < 0.05 || changes.some(({ id }) => refusedIds.includes(id))))
        throw new Crash();
      wronglyDeleted.push(...changes.filter(({ type, id }) => type === "delete" && !everGone.has(id)));
      applyTo(copy, changes);
    },
    /** Whether this is one of the rare moments for a fault. */
    strikes: (odds) => troubled && random() < odds,
    /** Reads a few times amid writes and faults, then lets both stop. */
    async live(read) {
      for (let round = 0; round < 3; round++) {
        sim.intercept(misbehave);
        if (vanishing) refusedIds = pick([], [], [ids[below(8)], pick(...ids)]);
        await read().catch((error) => {
          if (!(error instanceof Crash || error instanceof HooksError)) throw error;
        });
        sim.intercept(undefined);
        writeSome(pick(5, 40));
        // A bulk edit crowds a minute, but must not take it past the cap, which no reader survives.
        if (switches.resultCap > 300 && random() < 0.3) for (const id of ids.slice(-150)) write(id, 0.5);
        await sim.advance(pick(1000, 30_000, 6 * MINUTE));
      }
      troubled = false;
      await sim.advance(MINUTE);
    },
    /** Whether the copy equals the source, and no row that was always live ever left it. */
    isRight: () => wronglyDeleted.length === 0 && isDeepStrictEqual(copy, liveRows(sim)),
  };
}

async function withCatchUp(seed) {
  const { sim, newClient, apply, live, isRight } = world(seed, { vanishing: false });
  let complete = false;
  const feed = newClient().catchUp({
    dataSourceId: sim.dataSourceId,
    store: memoryStore(),
    name: "copy",
    onProgress: (progress) => {
      complete = progress.complete;
    },
  });
  async function read() {
    for await (const page of feed.pages()) apply(page);
  }
  await live(read);
  // The first run that calls itself complete must be.
  complete = false;
  for (let runs = 0; runs < 3 && !complete; runs++) await read().catch(allowInheritedGap);
  return complete && isRight();
}

/** A run that resumes also reports the gaps and the partial rows of the run before it. */
function allowInheritedGap(error) {
  if (!["cursor_rejected", "scan_unsettled", "listing_incomplete"].includes(error.code)) throw error;
}

async function withMirror(seed) {
  const { sim, newClient, below, apply, strikes, live, isRight, rowsBehind, wasMisled } = world(seed, {
    vanishing: true,
  });
  const { now } = sim.clock;
  const store = memoryStore({ now });
  const lies = [];
  function send(changes) {
    if (!strikes(0.1)) return apply(changes);
    // The target takes some or all of the batch, and its reply is lost.
    apply(changes.slice(below(2) * below(changes.length)));
    throw new Crash();
  }
  // A new one for each use, as after a restart.
  function mirror({ afterStep = () => {}, ...options } = {}) {
    const source = newClient().source({ dataSourceId: sim.dataSourceId });
    return createMirror({
      source: withAfterStep(source, () => checkClaims().then(afterStep)),
      store: dyingStore(store, () => strikes(0.01)),
      name: "copy",
      now,
      ...(seed % 2 ? { apply } : { send }),
      onError() {},
      ...options,
    });
  }
  const watcher = mirror();
  async function checkClaims() {
    const { lastCompleteAt, lastComparedAt } = await watcher.status();
    if (lastCompleteAt) claimsChecked++;
    lies.push(
      ...rowsBehind(lastCompleteAt, { compared: false }),
      ...rowsBehind(lastComparedAt, { compared: true }),
    );
  }
  sim.deliverTo(async (request) => {
    await watcher.notify(await request.json());
    return new Response();
  });

  await live(async () => {
    for (let passes = 0; passes < 2; passes++) {
      const budget = new AbortController();
      const last = sim.requestCount() + 1 + below(24);
      const afterStep = () => sim.requestCount() >= last && budget.abort();
      await mirror({ afterStep }).sync({ signal: budget.signal }).finally(checkClaims);
    }
  });

  const patient = mirror({ intervalMs: DAY / 2 });
  await settle(sim, patient);
  // With every event delivered, they alone must have brought the comparison. Otherwise its timer does.
  if (wasMisled() || sim.deliveries.some(({ status }) => status !== "delivered")) {
    sim.clock.advance(DAY);
    await settle(sim, patient);
  }
  await checkClaims();
  return lies.length === 0 && isRight();
}

/** Does the work as it falls due, until only the timers remain. */
async function settle(sim, mirror) {
  for (let passes = 0; passes < 50; passes++) {
    await mirror.sync().catch(allowInheritedGap);
    const waitMs = (await mirror.status()).nextDueAt - sim.clock.now();
    if (waitMs > DAY / 4) return;
    sim.clock.advance(waitMs);
  }
  throw new Error("The mirror never came to rest");
}

/** Bottari's own advice: follow cursors from a minute before the last time processed, then read the trash. */
async function withPlainRecipe(seed, { quiet = false } = {}) {
  const { sim, apply, live, isRight } = world(seed, { vanishing: false });
  const timestamp = "last_edited_time";
  const sorts = [{ timestamp, direction: "ascending" }];
  let processed = MINUTE;

  async function* rowsOf(body) {
    for (let start_cursor: string | null | undefined; start_cursor !== null; ) {
      const response = await query(sim, { ...body, sorts, start_cursor }).catch(() => Response.error());
      if (response.status === 400) throw new Crash();
      if (response.ok) {
        const page = await response.json();
        yield page.results;
        start_cursor = page.next_cursor;
      } else sim.clock.advance(1000);
    }
  }
  async function read() {
    const filter = {
      timestamp,
      last_edited_time: { on_or_after: new Date(processed - MINUTE).toISOString() },
    };
    for await (const rows of rowsOf({ filter })) {
      apply(rows.map((row) => ({ type: "upsert", id: row.id, row })));
      if (rows.length > 0) processed = Date.parse(rows.at(-1).last_edited_time);
    }
    for await (const rows of rowsOf({ in_trash: true })) {
      apply(rows.filter((row) => row.in_trash).map(({ id }) => ({ type: "delete", id })));
    }
  }
  await live(quiet ? async () => {} : read);
  for (let runs = 0; runs < 3; runs++) await read();
  return isRight();
}

test(`after catch-up the copy equals the source, in ${HISTORIES} histories`, { timeout }, async () => {
  expect(await failingSeeds(HISTORIES, withCatchUp)).toEqual([]);
});

test(`a mirror claims only what is true and ends equal to the source, in ${HISTORIES} histories`, {
  timeout,
}, async () => {
  expect(await failingSeeds(HISTORIES, withMirror)).toEqual([]);
  expect(claimsChecked).toBeGreaterThan(HISTORIES);
});

test("the plain recipe loses rows in the same histories, though not when it reads in peace", async () => {
  expect((await failingSeeds(100, withPlainRecipe)).length).toBeGreaterThan(0);
  expect(await failingSeeds(30, (seed) => withPlainRecipe(seed, { quiet: true }))).toEqual([]);
});
