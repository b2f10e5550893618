// What a mirror asks of PostgreSQL across 2 ms, beside release 0.1.0. The simulators answer at once.
import assert from "node:assert/strict";
import { inTurn, median, number, peerRow, sized, timed } from "../../lib/measure.mjs";
import { roundTripsSoFar } from "../../lib/network.mjs";
import { current, released } from "../../lib/released.mjs";
import { applyTo, COPY_TABLE, SOURCES } from "../../lib/sources.mjs";
import { withStore } from "../../lib/stores.mjs";

const ROUND_TRIP_MS = 2;
const CATEGORIES = ["labs", "vitals", "medications", "conditions", "allergies"];
const [PAGES, FEEDS, EVENTS] = [sized(100), sized(500), sized(50)];

const SHAPES = {
  Bottari: { items: PAGES * 100, steps: PAGES, step: "page" },
  FinchNode: { items: FEEDS * 4, steps: FEEDS, step: "feed", settings: { categories: CATEGORIES } },
};

async function life(db, sdk, provider) {
  const { items, steps, step, settings } = SHAPES[provider];
  const { simulator, source, edit } = SOURCES[provider](items, { ...settings, sdk });
  const { clock } = simulator;
  await db.value(COPY_TABLE);
  const store = sdk.postgresStore(db.pool);
  const mirror = sdk.createMirror({ source, store, name: "bench", apply: applyTo(db), now: clock.now });
  await mirror.status();
  await db.warm();
  const sync = async () => assert.equal((await mirror.sync()).outcome, "complete");
  async function each(count, work) {
    const before = await roundTripsSoFar(ROUND_TRIP_MS);
    const cost = await timed(count, work);
    return { cost, roundTrips: ((await roundTripsSoFar(ROUND_TRIP_MS)) - before) / count };
  }

  const results = { [`a first load, for each ${step}`]: await each(steps, sync) };
  assert.equal(await db.value("SELECT count(*) FROM copy"), items);
  clock.advance(3_600_000);
  if (step === "feed") results["a quiet check, for each feed"] = await each(steps, sync);
  else results["a quiet check"] = await each(1, sync);
  results["`notify` and `sync`, for each event"] = await each(EVENTS, async () => {
    for (let index = 0; index < EVENTS; index++) {
      await mirror.notify(edit(index));
      await sync();
    }
  });
  assert.equal(await db.value("SELECT count(*) FROM copy WHERE body LIKE '%Rewritten%'"), EVENTS);
  return results;
}

export default async function () {
  const rows = [];
  for (const provider of Object.keys(SHAPES)) {
    const side = (sdk) => () =>
      withStore("PostgreSQL", (db) => life(db, sdk, provider), { roundTripMs: ROUND_TRIP_MS });
    const samples = await inTurn(provider, { ours: side(current), theirs: side(released) });
    for (const name of Object.keys(samples.ours[0])) {
      const [label, peer] = [`${provider} mirror, ${name}`, "Release 0.1.0"];
      const of = (field) => [samples.ours, samples.theirs].map((all) => all.map((each) => each[name][field]));
      const [first, second] = of("roundTrips").map((counts) => `${number(median(counts))} round trips`);
      const [ours, theirs] = of("cost");
      rows.push(
        { label, peer, first, second },
        peerRow({ label: "The same across 2 ms", peer, ours, theirs }),
      );
    }
  }
  rows[0].settings =
    "Mirrors: round trips include the one statement of `apply`. A page has 100 rows, and a feed four records.";
  return rows;
}
