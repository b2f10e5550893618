// Mirrors of release 0.1.0 and of this one, on one store, as during a rolling deploy.
import * as bottari from "@hooks/bottari";
import { bottariSimulator } from "@hooks/bottari/testing";
import * as core from "@hooks/core";
import { seededRandom } from "@hooks/core/testing";
import * as finchnode from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { expect, test } from "vitest";
import { buildReleased, importFrom } from "../../../scripts/released.mjs";
import { Copy } from "../../finchnode/test/support";
import { DAY, MINUTE } from "./support/mirrors";

const folder = buildReleased();
const packages = await Promise.all(
  ["core", "bottari", "finchnode"].map((name) => importFrom(folder, `@hooks/${name}`)),
);
const releases = { old: Object.assign({}, ...packages), current: { ...core, ...bottari, ...finchnode } };

/** One store, as each release calls it. The stores' own upgrade has its own tests. */
function sharedStore(now) {
  const store = core.memoryStore({ now });
  const transaction = ({ settlement, ...request }) =>
    store.transaction({ ...request, settlements: [settlement] });
  return { current: store, old: { ...store, transaction } };
}

function charts(options = {}) {
  const simulator = finchnodeSimulator({ deletionEndsConsent: false, ...options });
  simulator.deliverTo(() => new Response());
  const { clock, apiKey, fetch } = simulator;
  const stores = sharedStore(clock.now);
  const copy = new Copy();
  const mirrorOf = (release, host = "finchnode.test") =>
    releases[release].createMirror({
      source: releases[release]
        .finchnodeClient({ apiKey, fetch, clock, baseUrl: `http://${host}/api/v1` })
        .source(),
      store: stores[release],
      name: "charts",
      now: clock.now,
      apply: (changes) => changes.map((change) => copy.apply(change)),
    });
  function patient() {
    const { subject } = simulator.grantConsent({ categories: ["labs", "vitals", "claims"] });
    for (const category of ["labs", "labs", "vitals"]) simulator.putRecord({ subject, category });
    return subject;
  }
  const shared = () =>
    new Map(
      simulator
        .sharedRecords()
        .map(({ subject, category, id, record }) => [`${subject}/${category}/${id}`, record]),
    );
  return {
    simulator,
    copy,
    stores,
    mirrorOf,
    patient,
    shared,
    lastEvent: () => simulator.deliveries.at(-1).event,
  };
}

/** Stops a `sync` after some requests. */
function briefly(simulator, mirror, requests) {
  const budget = new AbortController();
  const last = simulator.requestCount() + requests;
  simulator.intercept(() => simulator.requestCount() > last && budget.abort());
  return mirror.sync({ signal: budget.signal }).finally(() => simulator.intercept(undefined));
}

const SEEDS = Array.from({ length: 8 }, (_, index) => index + 1);

test("the releases exclude each other", async () => {
  const { simulator, mirrorOf, patient } = charts();
  patient();
  const outcomes = [];
  for (const [first, second] of [
    ["old", "current"],
    ["current", "old"],
  ]) {
    simulator.intercept(async () => {
      simulator.intercept(undefined);
      outcomes.push((await mirrorOf(second).sync()).outcome);
    });
    await mirrorOf(first).sync();
  }
  expect(outcomes).toEqual(["busy", "busy"]);
});

test.for(SEEDS)(
  "FinchNode: whichever release takes an event or a turn, nothing is lost (seed %i)",
  async (seed) => {
    const random = seededRandom(seed);
    const pick = (items) => items[Math.floor(random() * items.length)];
    const { simulator, copy, mirrorOf, patient, shared, lastEvent } = charts({ maxPageSize: 2 });
    const subjects = [patient(), patient(), patient()];
    const mirrors = [mirrorOf("old"), mirrorOf("current")];
    await briefly(simulator, mirrors[0], pick([5, 100]));
    let deletions = 0;
    for (let step = 0; step < 25; step++) {
      const [subject, roll] = [pick(subjects), random()];
      if (roll < 0.1) simulator.requestDeletion({ subject }, deletions++);
      else if (roll < 0.2) simulator.revokeConsent({ subject });
      else if (roll < 0.35) simulator.grantConsent({ subject, categories: ["labs", "vitals", "claims"] });
      else simulator.putRecord({ subject, category: "labs" });
      await pick(mirrors).notify(lastEvent());
      simulator.clock.advance(pick([1000, 6 * MINUTE, DAY]));
      await briefly(simulator, pick(mirrors), pick([2, 6, 100])).catch(({ code }) =>
        expect(code).toBe("feeds_failed"),
      );
    }
    for (const _round of [1, 2]) await mirrors[1].sync();
    expect(copy.rows).toEqual(shared());
    expect(copy.takeTypes().filter((type) => type === "deletion_requested")).toHaveLength(deletions);
  },
);

test.for(SEEDS)(
  "Bottari: comparisons that the releases interleave delete no live row (seed %i)",
  async (seed) => {
    const random = seededRandom(seed);
    const pick = (items) => items[Math.floor(random() * items.length)];
    const simulator = bottariSimulator();
    simulator.deliverTo(() => new Response());
    const { clock, token, fetch, dataSourceId } = simulator;
    const live = new Set(simulator.seedRows(350));
    const [stores, copy, wronglyDeleted] = [sharedStore(clock.now), new Map(), []];
    const mirrors = ["old", "current"].map((release) =>
      releases[release].createMirror({
        source: releases[release]
          .bottariClient({ token, fetch, clock, baseUrl: "http://bottari.test/v1" })
          .source({ dataSourceId }),
        store: stores[release],
        name: "rows",
        now: clock.now,
        onError() {},
        apply(changes) {
          for (const { type, id, row } of changes) {
            if (type === "upsert") copy.set(id, row);
            else if (copy.delete(id) && live.has(id)) wronglyDeleted.push(id);
          }
        },
      }),
    );
    for (let step = 0; step < 25; step++) {
      const id = pick([...live]);
      const write = pick(["editRow", "trashRow", "purgeRow"]);
      if (write !== "editRow") live.delete(id);
      simulator[write](id);
      await pick(mirrors).notify(simulator.deliveries.at(-1).event);
      clock.advance(pick([1000, 6 * MINUTE]));
      await briefly(simulator, pick(mirrors), pick([2, 3, 20]));
    }
    for (const waitMs of [2 * MINUTE, DAY]) {
      clock.advance(waitMs);
      await mirrors[1].sync();
    }
    expect(wronglyDeleted).toEqual([]);
    expect(copy).toEqual(new Map(simulator.rows().map((row) => [row.id, row])));
  },
);

test("what release 0.1.0 orphaned at an earlier address is taken over, and put right", async () => {
  const { simulator, copy, stores, mirrorOf, patient, shared, lastEvent } = charts();
  const [revoked, deleted, unread] = [patient(), patient(), patient(), patient()];
  const before = mirrorOf("old");
  await before.sync();
  simulator.requestDeletion({ subject: deleted });
  await before.notify(lastEvent());
  await before.sync();
  simulator.requestDeletion({ subject: unread });
  await before.notify(lastEvent());
  simulator.revokeConsent({ subject: revoked });
  simulator.clock.advance(MINUTE);
  await mirrorOf("old", "proxy.test").sync();
  expect(copy.rows.size).toBe(12);

  await mirrorOf("current", "third.test").sync();
  expect(copy.rows).toEqual(shared());
  expect(
    (await stores.current.listState("", "", 1000)).filter(({ key }) => !key.includes("proxy.test")),
  ).toEqual([]);
});
