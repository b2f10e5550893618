import { isDeepStrictEqual } from "node:util";
import { createMirror, HooksError, memoryStore } from "@hooks/core";
import { seededRandom, virtualClock } from "@hooks/core/testing";
import { afterEach, expect, test, vi } from "vitest";
import { applyTo, CURSORS, clientOf, cursorRow, liveRows, MINUTE, query } from "../test/support";
import { bottariSimulator } from "./testing";

const HISTORIES = Number(process.env.HISTORIES ?? 200);
const timeout = 60_000 + HISTORIES * 500;
const DAY = 1440 * MINUTE;

class Crash extends Error {}

afterEach(() => vi.restoreAllMocks());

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

  function write(id = pick(...ids), roll = random()) {
    const state = states.get(id);
    const become = (next, method, ...rest) => {
      sim[method](id, ...rest);
      states.set(id, next);
      if (next !== "live") everGone.add(id);
    };
    if (roll < 0.1) {
      ids.push(sim.createRow().id);
      states.set(ids.at(-1), "live");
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

  async function misbehave(request) {
    const { start_cursor } = await request.json();
    if (start_cursor && random() < 0.3) write(cursorRow(start_cursor));
    if (random() < 0.6) writeSome(pick(2, 6, 30));
    if (random() < 0.2) sim.clock.advance(below(40_000));
    const roll = random();
    if (roll < 0.03) return new Response(null, { status: 429, headers: { "retry-after": `${below(20)}` } });
    if (roll < 0.06) return new Response("<html>", { status: pick(409, 500, 529) });
    if (roll < 0.08) throw new Error("The connection was cut");
  }

  const copy = new Map();
  let troubled = true;
  return {
    sim,
    copy,
    below,
    client: clientOf(sim, { maxRetries: pick(0, 5) + Number(switches.requestsPerSecond !== undefined) }),
    /** Writes to the copy, unless the process dies first. */
    apply(changes) {
      if (troubled && random() < 0.05) throw new Crash();
      wronglyDeleted.push(...changes.filter(({ type, id }) => type === "delete" && !everGone.has(id)));
      applyTo(copy, changes);
    },
    /** Reads a few times amid writes and faults, then lets both stop. */
    async live(read) {
      for (let round = 0; round < 3; round++) {
        sim.intercept(misbehave);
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

async function failingSeeds(count, history) {
  const seeds = [];
  for (let seed = 1; seed <= count; seed++) {
    // Retries are jittered, which moves the clock.
    vi.spyOn(Math, "random").mockImplementation(seededRandom(-seed)).mockClear();
    const equal = await history(seed).catch((cause) => Promise.reject(new Error(`Seed ${seed}`, { cause })));
    if (!equal) seeds.push(seed);
  }
  return seeds;
}

async function withCatchUp(seed) {
  const { sim, client, apply, live, isRight } = world(seed, { vanishing: false });
  let complete = false;
  const feed = client.catchUp({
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

/** A run that resumes also reports the gaps of the run before it. */
function allowInheritedGap(error) {
  if (!["cursor_rejected", "scan_unsettled"].includes(error.code)) throw error;
}

async function withMirror(seed) {
  const { sim, client, below, apply, live, isRight } = world(seed, { vanishing: true });
  const { now } = sim.clock;
  const store = memoryStore({ now });
  const source = client.source({ dataSourceId: sim.dataSourceId });
  // A new one for each use, as after a restart.
  const mirror = (options) =>
    createMirror({ source, store, name: "copy", now, apply, onError() {}, ...options });
  sim.deliverTo(async (request) => {
    await mirror().notify(await request.json());
    return new Response();
  });

  await live(async () => {
    for (let passes = 0; passes < 2; passes++) {
      const budget = new AbortController();
      const last = sim.requestCount() + 1 + below(8);
      const read = (task, context) =>
        stopAt(source.read(task, context), () => sim.requestCount() >= last, budget);
      await mirror({ source: { ...source, read } }).sync({ signal: budget.signal });
    }
  });

  const patient = mirror({ intervalMs: DAY / 2 });
  await settle(sim, patient);
  // With every event delivered, they alone must have brought the comparison. Otherwise its timer does.
  if (sim.deliveries.some(({ status }) => status !== "delivered")) {
    sim.clock.advance(DAY);
    await settle(sim, patient);
  }
  return isRight();
}

/** Runs the budget out between two steps. */
async function* stopAt(steps, isTime, budget) {
  for await (const step of steps) {
    if (isTime()) budget.abort();
    yield step;
  }
}

/** Makes each pass as it falls due, until only the timers remain. */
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

test(`a mirror's copy equals the source, in ${HISTORIES} histories`, { timeout }, async () => {
  expect(await failingSeeds(HISTORIES, withMirror)).toEqual([]);
});

test("the plain recipe loses rows in the same histories, though not when it reads in peace", async () => {
  expect((await failingSeeds(100, withPlainRecipe)).length).toBeGreaterThan(0);
  expect(await failingSeeds(30, (seed) => withPlainRecipe(seed, { quiet: true }))).toEqual([]);
});
