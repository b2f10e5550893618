import { isDeepStrictEqual } from "node:util";
import { createReceiver, HooksError } from "@hooks/core";
import { seededRandom } from "@hooks/core/testing";
import { afterEach, expect, test } from "vitest";
import { collect, DAY_MS, refusal, setUp } from "../test/support";
import { finchnodeWebhooks } from ".";
import type { Grant } from "./testing";

const HISTORIES = Number(process.env.HISTORIES ?? 300);
const TIMEOUT_MS = 60_000 + HISTORIES * 500;
const CATEGORIES = ["labs", "vitals"];
const SOURCES = ["system-a", "system-b"];

class Crash extends Error {}

const realRandom = Math.random;
afterEach(() => {
  Math.random = realRandom;
});

/**
 * A provider that changes and fails at random. `consents: "any"` adds what only a mirror can follow: deletion
 * requests, and several receipts from one source, whose ends the user list need not show.
 */
function history(seed: number, consents: "any" | "one per source") {
  const random = seededRandom(seed);
  // Jitter decides when cursors expire, so it is seeded too.
  Math.random = seededRandom(-seed);
  const chance = (odds: number) => random() < odds;
  const upTo = (max: number) => 1 + Math.floor(random() * max);
  const pick = <Item>(items: readonly Item[]) => items[upTo(items.length) - 1] as Item;
  const world = setUp({
    seed,
    reorder: true,
    duplicateRate: 0.2,
    maxPageSize: upTo(3),
    requestsPerMinute: chance(0.3) ? 20 : undefined,
    cursorLifetimeMs: chance(0.3) ? 600_000 : undefined,
    cursorsSurviveConsent: chance(0.5),
    tombstonesOnPartialRevocation: chance(0.5),
    unstableUserPaging: chance(0.5),
    nullSubjects: chance(0.3),
    deletionEndsConsent: chance(0.5),
  });
  const { simulator } = world;
  const subjects = Array.from({ length: upTo(3) }, (_, index) => `u_${index}`);
  const known: string[] = [];
  const records: { subject: string; category: string; id: string }[] = [];
  let active: (Grant & { source: string })[] = [];
  let deletions = 0;

  function grant() {
    const [subject, source] = [pick(subjects), pick(SOURCES)];
    if (consents !== "any" && active.some((each) => each.subject === subject && each.source === source))
      return;
    const categories = chance(0.5) ? CATEGORIES : [pick(CATEGORIES)];
    active.push({ ...simulator.grantConsent({ subject, source, categories }), source });
    known.push(subject);
  }

  function add() {
    const feed = { subject: pick(known), category: pick(CATEGORIES) };
    records.push({ ...feed, id: simulator.putRecord({ ...feed, record: { source: pick(SOURCES) } }).id });
  }

  function mutate() {
    const roll = random();
    if (roll < 0.2) grant();
    else if (roll < 0.35 && active.length > 0) {
      const ending = pick(active);
      active = active.filter((each) => each !== ending);
      (chance(0.5) ? simulator.revokeConsent : simulator.expireConsent)(ending);
    } else if (roll < 0.42 && consents === "any") {
      simulator.requestDeletion({ subject: pick(known) });
      deletions++;
    } else if (roll < 0.7 || records.length === 0) add();
    else if (roll < 0.88) {
      const { id, ...feed } = pick(records);
      simulator.putRecord({ ...feed, record: { id, value: random() } });
    } else for (const record of records.splice(upTo(records.length) - 1, 1)) simulator.deleteRecord(record);
  }

  function disturb() {
    if (chance(0.12)) mutate();
    if (!chance(0.12)) return undefined;
    if (chance(0.2)) throw new Error("The connection was cut.");
    return pick([
      () => refusal(500),
      () => refusal(503),
      () => refusal(404),
      () => refusal(403, "app_suspended"),
      () => refusal(429, "rate_limited", { "retry-after": pick(["0", "2", "900"]) }),
    ])();
  }

  return {
    ...world,
    chance,
    upTo,
    disturb,
    deletions: () => deletions,
    isRight: () => isDeepStrictEqual(world.copy.rows, world.shared()),
    /** Lets the provider change between, and during, a few turns of the reader. */
    async play(turn: () => Promise<unknown>) {
      for (let count = 0; count < 3; count++) grant();
      for (let count = 0; count < 6; count++) add();
      for (let turns = 2 + upTo(3); turns > 0; turns--) {
        simulator.intercept(disturb);
        await simulator.advance(upTo(900_000));
        await turn().catch(expectedFailure);
        for (let changes = upTo(4); changes > 0; changes--) mutate();
      }
      simulator.intercept(undefined);
      // Past the longest Retry-After.
      await simulator.advance(1_000_000);
    },
  };
}

function expectedFailure(error: unknown): undefined {
  const codes = ["feeds_failed", "subject_not_found", "rate_limited", "api_error", "api_unreachable"];
  if (!(error instanceof Crash || (error instanceof HooksError && codes.includes(error.code)))) throw error;
}

async function wrongSeeds(count: number, isRight: (seed: number) => Promise<boolean>) {
  const wrong: number[] = [];
  for (let seed = 1; seed <= count; seed++) if (!(await isRight(seed))) wrong.push(seed);
  return wrong;
}

test("catchUp leaves the copy equal to the source", { timeout: TIMEOUT_MS }, async () => {
  const wrong = await wrongSeeds(HISTORIES, async (seed) => {
    const { play, client, store, copy, chance, upTo, catchUp, isRight } = history(seed, "one per source");
    await play(async () => {
      for await (const change of client.catchUp({ store, name: "copy", concurrency: upTo(4) })) {
        copy.apply(change);
        if (chance(0.05)) throw new Crash();
      }
    });
    await catchUp();
    return isRight();
  });
  expect(wrong).toEqual([]);
});

test("a mirror leaves the copy equal to the source, and applies each deletion once", {
  timeout: TIMEOUT_MS,
}, async () => {
  const wrong = await wrongSeeds(HISTORIES, async (seed) => {
    const world = history(seed, "any");
    const { simulator, clock, store, chance, upTo, hooks, copy } = world;
    // With every event delivered, the copy must come right with no second comparison.
    const lossRate = chance(0.5) ? 0 : chance(0.5) ? 0.5 : 1;
    const mirror = world.mirrorOf({ concurrency: upTo(4) }, lossRate === 0 ? 1000 * DAY_MS : DAY_MS);
    let calm = false;
    const receiver = createReceiver({
      webhooks: finchnodeWebhooks({ secret: simulator.secret, now: clock.now }),
      store,
      onError: () => {},
      async handler(event) {
        if (event.type !== "deletion.requested" && chance(lossRate)) return;
        await mirror.notify(event);
        if (!calm && chance(0.3)) throw new Crash();
      },
    });
    simulator.deliverTo(receiver.fetch);
    hooks.beforeApply = () => {
      if (!calm && chance(0.08)) throw new Crash();
    };

    function pass(requests: number) {
      const budget = new AbortController();
      let left = requests;
      simulator.intercept(() => {
        if (left-- === 0) budget.abort();
        return calm ? undefined : world.disturb();
      });
      return mirror.sync({ signal: budget.signal });
    }

    await world.play(() => pass(upTo(25)));
    calm = true;
    await simulator.settle();
    // Twice, since the first may only finish a round that began before things settled.
    for (let rounds = 0; rounds < 2; rounds++) {
      clock.advance(DAY_MS + 1);
      for (let passes = 1; ; passes++) {
        // A round reports its failures at its end, so one from before the calm can still come.
        const result = await pass(8 + passes).catch(expectedFailure);
        if (result?.outcome === "complete") break;
        if (passes > 30) return false;
        if (!result) clock.advance(400_000);
      }
    }
    const applied = copy.takeTypes().filter((type) => type === "deletion_requested").length;
    return world.isRight() && applied === world.deletions();
  });
  expect(wrong).toEqual([]);
});

test("the plain recipe, one listing and then the feed, goes wrong on the same histories", async () => {
  const count = Math.min(HISTORIES, 60);
  const wrong = await wrongSeeds(count, async (seed) => {
    const { play, client, copy, isRight } = history(seed, "one per source");
    const cursors = new Map<string, string | undefined>();
    async function readFeeds() {
      for (const { id: subject, categories } of await collect(client.users())) {
        for (const category of categories) {
          const feed = { subject, category };
          const cursor = cursors.get(subject + category);
          const changes = client.changes({ ...feed, cursor });
          const read = cursor === undefined ? undefined : await collect(changes).catch(() => undefined);
          const listing = client.records(feed);
          for (const change of read ?? []) copy.apply(change);
          if (!read)
            for await (const record of listing)
              copy.apply({ type: "upsert", ...feed, id: record.id, record });
          cursors.set(subject + category, read ? changes.cursor : listing.cursor);
        }
      }
    }
    await play(readFeeds);
    await readFeeds();
    return isRight();
  });
  expect(wrong.length).toBeGreaterThan(count / 10);
  // It is a working recipe where nothing awkward happens.
  expect(wrong.length).toBeLessThan(count);
});
