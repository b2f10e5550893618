// What tenants cost while nothing happens, on PostgreSQL.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createMirror } from "@hooks/core";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { growthRow, inTurn, measured, median, number, options, sized } from "../../lib/measure.mjs";
import { SOURCES } from "../../lib/sources.mjs";
import { countQueries, withStore } from "../../lib/stores.mjs";

/** A whole number of a mirror's polls. */
const WINDOW_MS = options.quick ? 2000 : 4000;

// Each starts its loops, and calls `served` once for each tenant when that one's first work is done.
const setUps = {
  async "one scoped inbox"(store, tenants, signal, served) {
    const inbox = await readyInbox(store, { scope: ({ url }) => url.pathname.slice(1) });
    await deliver(
      inbox,
      deliveries(tenants).map((delivery, index) => ({ ...delivery, url: `/tenant-${index}` })),
    );
    await inbox.work((_, { scope }) => served(scope), { signal });
  },
  "a running mirror each": (store, tenants, signal, served) =>
    Promise.all(
      Array.from({ length: tenants }, (_, index) => {
        const name = `tenant-${index}`;
        const mirror = createMirror({
          source: SOURCES.Bottari(1).source,
          store,
          name,
          apply: () => served(name),
        });
        // A signal of its own, as Node warns of many listeners on one.
        return mirror.run({ signal: AbortSignal.any([signal]) });
      }),
    ),
};

async function idleCost({ store, pool }, setUp, tenants) {
  const counter = countQueries(pool);
  const stop = new AbortController();
  const served = new Set();
  const running = setUp(store, tenants, stop.signal, (tenant) => served.add(tenant));
  for (const giveUpAt = Date.now() + 60_000; served.size < tenants; await sleep(50))
    assert.ok(Date.now() < giveUpAt);
  await sleep(1500);
  const cost = await measured(async () => {
    const before = process.cpuUsage();
    const queries = await counter.during(() => sleep(WINDOW_MS));
    const { user, system } = process.cpuUsage(before);
    return { cpu: ((user + system) * 1000) / WINDOW_MS, queries: (queries * 1000) / WINDOW_MS };
  });
  stop.abort();
  await running;
  return cost;
}

export default async function () {
  const sizes = [sized(50), sized(500)];
  const rows = [];
  for (const [name, setUp] of Object.entries(setUps)) {
    const label = `Idle tenants, ${name}`;
    const side = (tenants) => () => withStore("PostgreSQL", (db) => idleCost(db, setUp, tenants));
    const samples = Object.values(await inTurn(label, { small: side(sizes[0]), ours: side(sizes[1]) }, []));
    const [small, large] = samples.map((rounds, at) => rounds.map(({ cpu }) => cpu / sizes[at]));
    const [first, second] = samples.map((rounds) => {
      const [cpu, queries] = ["cpu", "queries"].map((field) => median(rounds.map((round) => round[field])));
      return `${number(cpu / 10_000)}% of a core, ${number(queries)} queries/s`;
    });
    rows.push(growthRow({ label, per: "tenant and second, in Node's CPU time", sizes, small, large }));
    rows.push({ label, per: "all tenants together", first, second });
  }
  return rows;
}
