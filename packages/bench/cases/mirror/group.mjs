// One replica of a group of 10,000 sources on PostgreSQL, in real time: idle, checking, and beside a huge load.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { bottariClient } from "@hooks/bottari";
import { bottariSimulator } from "@hooks/bottari/testing";
import { createMirrorGroup } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { boundRow, duration } from "../../lib/bounds.mjs";
import { concurrently, heldMegabytes, number, options, sized } from "../../lib/measure.mjs";
import { serveRows } from "../../lib/rows.mjs";
import { countQueries, withStore } from "../../lib/stores.mjs";

const TENANTS = options.quick ? 100 : 10_000;
const HUGE_ROWS = 1_000_000;
const EVENTS = sized(40);
const IDLE_MS = sized(20_000);
const CHECK_EVERY_MS = 300_000;

async function setUp({ pool, store, value }) {
  await value("CREATE TABLE copy (tenant text, id text, body text, PRIMARY KEY (tenant, id))");
  // The small tenants read one simulated table, each with a client of its own.
  const simulator = bottariSimulator();
  simulator.seedRows(2);
  simulator.deliverTo(() => new Response());
  const { token, fetch, dataSourceId } = simulator;
  const clients = new Map([["huge", bottariClient({ token, baseUrl: `${await serveRows(HUGE_ROWS)}/v1` })]]);
  const world = { simulator, now: Date.now(), errors: [], onApplied: () => {} };
  const settings = {
    name: "bench",
    now: () => world.now,
    onError: (error) => world.errors.push(error),
    source({ scope, id }) {
      if (!clients.has(scope))
        clients.set(scope, bottariClient({ token, fetch, baseUrl: "http://127.0.0.1/v1" }));
      return clients.get(scope).source({ dataSourceId: id });
    },
    apply(changes, tx, { scope }) {
      world.onApplied(scope);
      return tx.query(
        `INSERT INTO copy SELECT $1, key, value FROM json_each_text($2)
          ON CONFLICT (tenant, id) DO UPDATE SET body = excluded.body`,
        [scope, JSON.stringify(Object.fromEntries(changes.map(({ id, row }) => [id, row])))],
      );
    },
  };
  world.replica = createMirrorGroup({ ...settings, store });
  world.elsewhere = createMirrorGroup({ ...settings, store: postgresStore(pool) });
  await concurrently(8, TENANTS, (index) =>
    world.elsewhere.add({ scope: `tenant-${index}`, id: dataSourceId }),
  );
  return world;
}

async function untilNothingIsDue(world) {
  const startedAt = Date.now();
  while ((await world.elsewhere.status({ limit: 1 })).nextDueAt <= world.now) await sleep(250);
  return Date.now() - startedAt;
}

async function timeToApply(world, scope) {
  const { simulator, elsewhere } = world;
  simulator.editRow("row-1", { title: `Edited for ${scope}` });
  const startedAt = Date.now();
  const applied = new Promise((resolve) => {
    world.onApplied = (whose) => whose === scope && resolve();
  });
  await elsewhere.notify(simulator.deliveries.at(-1).event, { scope });
  await applied;
  return Date.now() - startedAt;
}

async function life(db) {
  const queries = countQueries(db.pool);
  const world = await setUp(db);
  const stopping = new AbortController();
  const running = world.replica.run({ signal: stopping.signal });
  const result = { loadMs: await untilNothingIsDue(world) };
  assert.equal(await db.value("SELECT count(*) FROM copy"), 2 * TENANTS);

  await sleep(1000);
  result.idleRate = ((await queries.during(() => sleep(IDLE_MS))) * 1000) / IDLE_MS;
  const heaps = [heldMegabytes()];

  world.now += CHECK_EVERY_MS;
  const checking = await queries.during(async () => {
    result.checkMs = await untilNothingIsDue(world);
  });
  result.queriesPerCheck = checking / TENANTS;

  await world.elsewhere.add({ scope: "huge", id: "rows" });
  const loaded = () => db.value("SELECT count(*) FROM copy WHERE tenant = 'huge'");
  while ((await loaded()) === 0) await sleep(100);
  const times = [];
  for (let index = 0; index < EVENTS; index++) {
    if (index === EVENTS / 2) world.now += CHECK_EVERY_MS;
    times.push(await timeToApply(world, `tenant-${index}`));
    heaps.push(heldMegabytes());
    // An odd wait, to fall at different points between the polls.
    await sleep(137 * (index % 8));
  }
  stopping.abort();
  await running;
  assert.ok((await loaded()) < HUGE_ROWS, "The load ended before the events did.");
  assert.deepEqual(world.errors, []);
  return { ...result, slowestMs: Math.max(...times), heap: Math.max(...heaps), loaded: await loaded() };
}

export default async function () {
  const result = await withStore("PostgreSQL", life);
  const per = `${number(TENANTS)} sources`;
  const settings =
    "A group: one replica with default settings on PostgreSQL, in real time, with a tenant and a client for each source of two rows. " +
    `The schedule's clock moves only to make all checks due. Another group object records ${EVENTS} events, the second half of them while all checks are due as well. ` +
    `The load is stopped after the last, at ${number(result.loaded)} rows. The heap is the most held after a collection, when idle or after an event.`;
  return [
    { label: "A group: all first loads take", per, first: duration(result.loadMs), settings },
    { label: "One check of every source takes", per, first: duration(result.checkMs) },
    { label: "Store queries for each check", per, first: number(result.queriesPerCheck) },
    boundRow("Store queries a second while no read is due", per, result.idleRate, 5),
    boundRow("Heap and buffers", per, result.heap, 200, (megabytes) => `${number(megabytes)} MB`),
    boundRow(
      "An event reaches `apply` while another tenant loads a million rows",
      per,
      result.slowestMs,
      2000,
      duration,
    ),
  ];
}
