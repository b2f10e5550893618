// `send`, and a group's methods, on PostgreSQL. The simulator runs in this process and is in the cost.
import assert from "node:assert/strict";
import { createMirror, createMirrorGroup } from "@hooks/core";
import { concurrently, growthRow, inTurn, sized, tenfold, timed } from "../../lib/measure.mjs";
import { SOURCES } from "../../lib/sources.mjs";
import { withStore } from "../../lib/stores.mjs";

const SOURCES_PER_TENANT = 2;
const CALLS = sized(50);
const LONG = { budgetMs: 600_000 };

async function sendAll({ store }, provider, count) {
  const { source } = SOURCES[provider](count);
  let sent = 0;
  async function send(changes) {
    sent += changes.filter(({ type }) => type === "upsert").length;
  }
  const mirror = createMirror({ source, store, name: "bench", send });
  await mirror.status();
  const cost = await timed(count, () => mirror.sync(LONG));
  assert.equal(sent, count);
  return cost;
}

async function groupLife({ store }, members) {
  const { source, edit, simulator } = SOURCES.Bottari(2);
  const { now } = simulator.clock;
  const group = createMirrorGroup({ source: () => source, store, name: "bench", now, apply() {} });
  await group.status();
  const tenants = Math.ceil(members / SOURCES_PER_TENANT);
  const scopeOf = (index) => `tenant-${index % tenants}`;
  return {
    "`add` and the first load": await timed(members, async () => {
      await concurrently(8, members, (index) => group.add({ scope: scopeOf(index), id: `source-${index}` }));
      assert.equal((await group.sync(LONG)).applied, 2 * members);
    }),
    "`notify` and the read": await timed(CALLS, async () => {
      for (let index = 0; index < CALLS; index++) {
        await group.notify(edit(0, `Edit ${index}`), { scope: scopeOf(index) });
        assert.ok((await group.sync()).applied > 0);
      }
    }),
    "`status`": await timed(CALLS, () => concurrently(1, CALLS, () => group.status({ limit: 5 }))),
    "`remove`": await timed(members, () =>
      concurrently(8, tenants, (index) => group.remove({ scope: scopeOf(index), deleteRows: true })),
    ),
  };
}

export default async function () {
  const rows = [];
  for (const provider of Object.keys(SOURCES)) {
    const costAt = (count) => withStore("PostgreSQL", (db) => sendAll(db, provider, count));
    rows.push(await tenfold(`${provider} mirror with \`send\`, first load`, "item", 1000, costAt));
  }
  const sizes = [sized(50), sized(500)];
  const side = (members) => () => withStore("PostgreSQL", (db) => groupLife(db, members));
  const samples = await inTurn("group", { small: side(sizes[0]), ours: side(sizes[1]) }, ["small"]);
  for (const step of Object.keys(samples.ours[0])) {
    const [small, large] = [samples.small, samples.ours].map((rounds) => rounds.map((costs) => costs[step]));
    const per = /notify|status/.test(step) ? "call (members)" : "member";
    rows.push(growthRow({ label: `A group, ${step}`, per, sizes, small, large }));
  }
  return rows;
}
