import { isDeepStrictEqual } from "node:util";
import { createMirror, createReceiver, HooksError } from "@hooks/core";
import { seededRandom } from "@hooks/core/testing";
import { expect, test } from "vitest";
import { failingSeeds } from "../../../core/test/support/seeds";
import { dyingStore, withAfterStep } from "../../../core/test/support/unreliable";
import { collect, DAY_MS, refusal, setUp } from "../../test/support";
import { finchnodeWebhooks } from "..";
import type { Grant } from "../testing";

const HISTORIES = Number(process.env.HISTORIES ?? 300);
const TIMEOUT_MS = 60_000 + HISTORIES * 500;
const CATEGORIES = ["labs", "vitals", "claims"];
const SOURCES = ["system-a", "system-b"];

class Crash extends Error {}

/** A provider that changes and fails at random. Only a mirror can follow deletion requests. */
function history(seed: number, { deletions: hasDeletions }) {
  const random = seededRandom(seed);
  const chance = (odds: number) => random() < odds;
  const upTo = (max: number) => 1 + Math.floor(random() * max);
  const pick = <Item>(items: readonly Item[]) => items[upTo(items.length) - 1] as Item;
  const unstableUserPaging = chance(0.4);
  const deletionEndsConsent = chance(0.5);
  const world = setUp({
    seed,
    reorder: true,
    duplicateRate: 0.2,
    maxPageSize: upTo(3),
    requestsPerMinute: chance(0.5) ? 20 : undefined,
    cursorLifetimeMs: chance(0.3) ? 600_000 : undefined,
    cursorsSurviveConsent: chance(0.5),
    tombstonesOnPartialRevocation: chance(0.5),
    unstableUserPaging,
    nullSubjects: chance(0.3),
    deletionEndsConsent,
  });
  const { simulator } = world;
  const subjects = Array.from({ length: upTo(3) }, (_, index) => `u_${index}`);
  const known: string[] = [];
  const records: { subject: string; category: string; id: string }[] = [];
  let active: (Grant & { categories: string[] })[] = [];
  const deletions: string[] = [];
  /** Subjects some of whose records FinchNode has kept from an answer, and so may never have listed. */
  const hidden = new Set<string>(unstableUserPaging ? subjects : []);
  /** What a right copy held after each change. */
  const states = [{ at: -Infinity, rows: new Map() }];
  const wronglyAnswered = new Set<string>();
  const remember = () => states.push({ at: world.clock.now(), rows: world.shared() });

  /** Empties an answer, but never two to the same path. */
  function answerWrongly(body, path: string) {
    if (path.endsWith("/changes") || !body.data || wronglyAnswered.has(path) || !chance(0.05)) return;
    wronglyAnswered.add(path);
    Object.assign(body, Array.isArray(body.data) ? { data: [], hasMore: false } : { data: {} });
    // An empty page of records is asked for again, unless a snapshot that was wrong too agrees with it.
    for (const subject of subjects)
      if (path === "/users" || path.endsWith(`${subject}/records`)) hidden.add(subject);
  }

  function grant() {
    const [subject, source] = [pick(subjects), pick(SOURCES)];
    const categories = chance(0.5) ? CATEGORIES : [...new Set([pick(CATEGORIES), pick(CATEGORIES)])];
    active.push({ ...simulator.grantConsent({ subject, source, categories }), categories });
    known.push(subject);
  }

  function add() {
    const feed = { subject: pick(known), category: pick(CATEGORIES) };
    records.push({ ...feed, id: simulator.putRecord({ ...feed, record: { source: pick(SOURCES) } }).id });
  }

  function mutate() {
    changeSomething();
    remember();
  }

  function changeSomething() {
    const roll = random();
    if (roll < 0.2) grant();
    else if (roll < 0.35 && active.length > 0) {
      const ending = pick(active);
      active = active.filter((each) => each !== ending);
      (chance(0.5) ? simulator.revokeConsent : simulator.expireConsent)(ending);
    } else if (roll < 0.42 && hasDeletions) {
      const subject = pick(known);
      simulator.requestDeletion({ subject });
      deletions.push(subject);
      if (deletionEndsConsent) active = active.filter((each) => each.subject !== subject);
    } else if (roll < 0.48) {
      const { subject, receiptId, categories } = pick(active) ?? {};
      if (!subject) return;
      simulator.finishSync({ subject, receiptId, missingCategories: chance(0.6) ? [pick(categories)] : [] });
      hidden.add(subject);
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
    pick,
    subjects,
    records,
    deletions,
    hidden,
    states,
    answerWrongly,
    isRight: () => isDeepStrictEqual(world.copy.rows, world.shared()),
    /** Lets the provider change between, and during, a few turns of the reader. */
    async play(turn: () => Promise<unknown>) {
      for (let count = 0; count < 3; count++) grant();
      for (let count = 0; count < 6; count++) add();
      remember();
      for (let turns = 2 + upTo(3); turns > 0; turns--) {
        simulator.intercept(disturb);
        await simulator.advance(upTo(900_000));
        await turn().catch(expectedFailure);
        for (let changes = upTo(4); changes > 0; changes--) mutate();
      }
      simulator.intercept(undefined);
      world.hooks.rewrite = undefined;
      for (const { subject } of active) simulator.finishSync({ subject });
      // Past the longest Retry-After.
      await simulator.advance(1_000_000);
    },
  };
}

function expectedFailure(error: unknown): undefined {
  const codes = [
    "feeds_failed",
    "subject_not_found",
    "rate_limited",
    "api_error",
    "api_unreachable",
    "lease_lost",
    "listing_incomplete",
  ];
  if (!(error instanceof Crash || (error instanceof HooksError && codes.includes(error.code)))) throw error;
}

test("catchUp leaves the copy equal to the source", { timeout: TIMEOUT_MS }, async () => {
  const wrong = await failingSeeds(HISTORIES, async (seed) => {
    const { play, client, store, clock, copy, chance, upTo, catchUp, isRight } = history(seed, {
      deletions: false,
    });
    await play(async () => {
      for await (const change of client.catchUp({ store, name: "copy", concurrency: upTo(4) })) {
        copy.apply(change);
        if (chance(0.05)) throw new Crash();
      }
    });
    // One reader's wait moves the virtual clock under another's request, whose answer then asks for a wait too.
    await catchUp().catch((error) => {
      if (error.code !== "rate_limited") throw error;
      clock.advance(error.retryAt - clock.now());
      return catchUp();
    });
    return isRight();
  });
  expect(wrong).toEqual([]);
});

/** Guarantee 8: each row is as it was at `lastCompleteAt` or since, and earlier deletion requests are applied. */
function falseClaims(
  world,
  claimedAt: number,
  selection,
  received: Map<string, { subject: string; at: number }>,
) {
  const { copy, states, hidden, deletions } = world;
  const since = states.slice(states.findLastIndex(({ at }) => at < claimedAt));
  const earlier = [...received].filter(([, { at }]) => at < claimedAt);
  const unapplied = earlier.filter(
    ([id]) => !copy.changes.some(({ eventId, type }) => type === "deletion_requested" && eventId === id),
  );
  const wrong = [...new Set([...copy.rows.keys(), ...since[0].rows.keys()])].filter((key) => {
    const [subject, category, id] = key.split("/");
    if (selection.subjects?.includes(subject) === false || selection.categories?.includes(category) === false)
      return false;
    // The simulator bars a subject's records from the request on, and the mirror from its arrival.
    const requests = deletions.filter((each) => each === subject).length;
    if (earlier.filter(([, request]) => request.subject === subject).length < requests) return false;
    if (since.some(({ rows }) => isDeepStrictEqual(rows.get(key), copy.rows.get(key)))) return false;
    const last = copy.changes.findLast((change) => change.id === id);
    const wasWronglyDeleted =
      last?.reason === "missing" &&
      states.every(({ rows }, at) => rows.has(key) || !states[at - 1]?.rows.has(key));
    return copy.rows.has(key) || !hidden.has(subject) || wasWronglyDeleted;
  });
  return [...wrong, ...unapplied.map(([id]) => id)];
}

test("a mirror claims only what is true, ends equal to the source, and applies each deletion once", {
  timeout: TIMEOUT_MS,
}, async () => {
  let claims = 0;
  const wrong = await failingSeeds(HISTORIES, async (seed) => {
    const world = history(seed, { deletions: true });
    const { simulator, clock, store, chance, upTo, pick, hooks, copy } = world;
    const lossRate = chance(0.5) ? 0 : chance(0.5) ? 0.5 : 1;
    let calm = false;
    let selection = {};
    let mirror = world.mirrorOf();
    const received = new Map();
    const receiver = createReceiver({
      webhooks: finchnodeWebhooks({ secret: simulator.secret, now: clock.now }),
      store,
      onError: () => {},
      async handler(event) {
        if (event.type !== "deletion.requested" && chance(lossRate)) return;
        await mirror.notify(event);
        if (event.type === "deletion.requested" && !received.has(event.id)) {
          const { subject } = await world.client.receipt(event.data.receiptId);
          received.set(event.id, { subject, at: clock.now() });
        }
        if (!calm && chance(0.3)) throw new Crash();
      },
    });
    simulator.deliverTo(receiver.fetch);
    let refusedId: string | undefined;
    hooks.rewrite = world.answerWrongly;
    function apply(changes) {
      if (!calm && (chance(0.05) || changes.some((change) => (change.id ?? change.subject) === refusedId)))
        throw new Crash();
      for (const change of changes) copy.apply(change);
    }
    function send(changes) {
      if (calm || !chance(0.15)) return apply(changes);
      // The target takes some or all of the batch, and its reply is lost.
      apply(changes.slice(0, upTo(2 * changes.length)));
      throw new Crash();
    }
    const sends = seed % 2 === 0;

    const lies = [];
    async function checkClaim() {
      const { lastCompleteAt, lastComparedAt } = await mirror.status();
      if (lastComparedAt && !(lastComparedAt <= lastCompleteAt)) lies.push("lastComparedAt");
      if (!lastCompleteAt) return;
      claims++;
      lies.push(...falseClaims(world, lastCompleteAt.getTime(), selection, received));
    }

    /** As after a deploy. */
    function restart() {
      const narrow = [
        { subjects: [pick(world.records)?.subject ?? "u_0"] },
        { categories: [pick(CATEGORIES)] },
      ];
      selection = calm ? {} : pick([{}, {}, selection, ...narrow]);
      const baseUrl = pick(["http://finchnode.test/api/v1", "http://proxy.test/api/v1"]);
      const source = world.clientWith({ baseUrl }).source({ ...selection, concurrency: upTo(4) });
      mirror = createMirror({
        source: withAfterStep(source, checkClaim),
        store: dyingStore(store, () => !calm && chance(0.01)),
        name: "copy",
        now: clock.now,
        // With a short interval, a limited source cannot afford every feed, and goes by snapshots.
        intervalMs: calm ? 300_000 : pick([300_000, 30_000]),
        onError() {},
        ...(sends ? { send } : { apply }),
      });
    }

    async function pass(requests: number) {
      const budget = new AbortController();
      let left = requests;
      simulator.intercept(async () => {
        if (left-- === 0) budget.abort();
        await checkClaim();
        return calm ? undefined : world.disturb();
      });
      try {
        return await mirror.sync({ signal: budget.signal });
      } finally {
        await checkClaim();
      }
    }

    await world.play(async () => {
      restart();
      refusedId = chance(0.3) ? pick([...world.subjects, ...world.records.map(({ id }) => id)]) : undefined;
      for (let passes = upTo(3); passes > 0; passes--) await pass(upTo(60)).catch(expectedFailure);
    });
    calm = true;
    restart();
    await simulator.settle();
    // Records that an answer hid need a comparison. Otherwise a check must do.
    clock.advance(world.hidden.size > 0 ? DAY_MS : 1);
    const calmAt = clock.now();
    const claim = world.hidden.size > 0 ? "lastComparedAt" : "lastCompleteAt";
    const incomplete = new Set();
    /** A listing that was stopped while history was missing ends as incomplete. The next must be whole. */
    function oncePerFeed(error) {
      const feed = JSON.stringify(error.details);
      if (error.code !== "listing_incomplete" || incomplete.has(feed)) throw error;
      incomplete.add(feed);
      return {};
    }
    for (let passes = 1; !((await mirror.status())[claim] >= calmAt); passes++) {
      if (passes > 60) return false;
      const { outcome } = await pass(8 + passes).catch(oncePerFeed);
      // As the guide says. After a day, the limit would go to comparisons that are due again.
      if (outcome === "rate_limited") clock.advance((await mirror.status()).nextDueAt - clock.now());
      if (outcome === "complete") clock.advance(world.hidden.size > 0 ? DAY_MS : 400_000);
    }
    const requests = copy.changes.filter(({ type }) => type === "deletion_requested");
    const applied = sends ? new Set(requests.map(({ eventId }) => eventId)).size : requests.length;
    return lies.length === 0 && world.isRight() && applied === world.deletions.length;
  });
  expect(wrong).toEqual([]);
  expect(claims).toBeGreaterThan(HISTORIES * 10);
});

test("the plain recipe, one listing and then the feed, goes wrong on the same histories", async () => {
  const count = Math.min(HISTORIES, 60);
  const wrong = await failingSeeds(count, async (seed) => {
    const { play, client, copy, isRight } = history(seed, { deletions: false });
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
