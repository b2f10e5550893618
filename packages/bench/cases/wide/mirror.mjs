// A mirror's life, for each provider and SQL store. The simulator runs in this process and is in the cost.
import assert from "node:assert/strict";
import { createMirror } from "@hooks/core";
import { concurrently, growthRow, inTurn, sized, timed } from "../../lib/measure.mjs";
import { applyTo, COPY_TABLE, SOURCES } from "../../lib/sources.mjs";
import { SQL_STORES, withStore } from "../../lib/stores.mjs";

const HOUR_MS = 3_600_000;

async function life(db, provider, count) {
  const { simulator, source, edit } = SOURCES[provider](count);
  const { clock } = simulator;
  await db.value(COPY_TABLE);
  const mirror = createMirror({ source, store: db.store, name: "bench", apply: applyTo(db), now: clock.now });
  await mirror.status();
  const sync = async () => assert.equal((await mirror.sync()).outcome, "complete");
  async function unchangedAfter(ms, field) {
    clock.advance(ms);
    const cost = await timed(count, async () => assert.equal((await mirror.sync()).applied, 0));
    assert.ok((await mirror.status())[field] >= clock.now() - 1000);
    return cost;
  }

  const costs = { "first load": await timed(count, sync) };
  assert.equal(await db.value("SELECT count(*) FROM copy"), count);
  costs["quiet pass"] = await unchangedAfter(HOUR_MS, "lastCompleteAt");
  costs.comparison = await unchangedAfter(25 * HOUR_MS, "lastComparedAt");
  const events = Array.from({ length: count / 10 }, (_, index) => edit(index));
  costs["`notify` and the read"] = await timed(events.length, async () => {
    await concurrently(10, events.length, (at) => mirror.notify(events[at]));
    await sync();
  });
  assert.equal(await db.value("SELECT count(*) FROM copy WHERE body LIKE '%Rewritten%'"), events.length);
  return costs;
}

export default async function () {
  const sizes = [sized(1000), sized(10_000)];
  const rows = [];
  for (const provider of Object.keys(SOURCES)) {
    for (const kind of SQL_STORES) {
      const side = (count) => () => withStore(kind, (db) => life(db, provider, count));
      const sides = { small: side(sizes[0]), ours: side(sizes[1]) };
      const samples = await inTurn(`mirror ${provider} ${kind}`, sides, ["small", "small"]);
      for (const step of Object.keys(samples.ours[0])) {
        const [small, large] = [samples.small, samples.ours].map((rounds) =>
          rounds.map((costs) => costs[step]),
        );
        const per = step.includes("notify") ? "event (items held)" : "item held";
        rows.push(growthRow({ label: `${provider} mirror on ${kind}, ${step}`, per, sizes, small, large }));
      }
    }
  }
  return rows;
}
