// Durable acknowledgements over HTTP, on PostgreSQL.
import assert from "node:assert/strict";
import { toNodeHandler } from "@hooks/core/node";
import { PgBoss } from "pg-boss";
import { readyInbox } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { bestOf, inTurn, peerRow, sized } from "../../lib/measure.mjs";
import { sendTo, verifyThen } from "../../lib/peers.mjs";
import { withStore } from "../../lib/stores.mjs";

const POOL_SIZES = [10, 32, 64];
const plan = (connections, scheme) => ({ connections, scheme, ms: sized(2500), count: sized(150_000) });

const ours = (connections) =>
  withStore("PostgreSQL", async ({ store, warm }) => {
    const inbox = await readyInbox(store);
    await warm();
    const result = await load(toNodeHandler(inbox), plan(connections));
    assert.equal((await inbox.status()).pending, result.answered);
    return result;
  });

function peer(table, setUp) {
  return (connections, poolSize) =>
    withStore(
      "PostgreSQL",
      async ({ pool, value, warm }) => {
        const { store, stop } = await setUp(pool);
        await warm();
        const result = await load(verifyThen(store), plan(connections, "stripe"));
        assert.equal(await value(`SELECT count(*) FROM ${table}`), result.answered);
        await stop?.();
        return result;
      },
      { poolSize },
    );
}

const insert = peer("events", async (pool) => {
  await pool.query(`CREATE TABLE events (id text COLLATE "C" PRIMARY KEY, body bytea NOT NULL)`);
  const text = "INSERT INTO events VALUES ($1, $2) ON CONFLICT DO NOTHING";
  return { store: (event, body) => pool.query({ name: "insert", text, values: [event.id, body] }) };
});

const send = peer("pgboss.job", async (pool) => {
  const db = { executeSql: (text, values) => pool.query(text, values) };
  const boss = await new PgBoss({ db, supervise: false, schedule: false }).start();
  await boss.createQueue("events");
  return { store: sendTo(boss), stop: () => boss.stop() };
});

export default async function () {
  const sendPool = await bestOf(POOL_SIZES, async (size) => (await send(64, size)).cost);
  const insertPool = await bestOf(POOL_SIZES, async (size) => (await insert(64, size)).cost);
  const many = await inTurn(
    "acknowledge 64",
    { send: () => send(64, sendPool), ours: () => ours(64), insert: () => insert(64, insertPool) },
    ["ours"],
  );
  const one = await inTurn("acknowledge 1", { ours: () => ours(1), insert: () => insert(1, 10) });
  const pools = `the fastest of ${POOL_SIZES.join(", ")}`;
  const peers = {
    send: {
      peer: "Stripe's verifier, then pg-boss `send`",
      settings: `pg-boss \`send\`: supervision and scheduling off, the event's id as the job's, a pool of ${sendPool} (${pools}). Ours has \`pg\`'s default pool of 10.`,
    },
    insert: {
      peer: "Stripe's verifier, then one `INSERT … ON CONFLICT`",
      settings: `\`INSERT\` on PostgreSQL: a prepared statement, two columns and one index, a pool of ${insertPool} (${pools}).`,
    },
  };
  function row(label, samples, name, atLeast, field = "cost") {
    const [ours, theirs] = [samples.ours, samples[name]].map((rounds) => rounds.map((round) => round[field]));
    return peerRow({ label, ...peers[name], ours, theirs, atLeast, unit: field === "p99" ? "ms" : "rate" });
  }
  const label = "Acknowledgements on PostgreSQL over HTTP";
  return [
    row(`${label}, 64 connections`, many, "send", 8),
    row(`${label}, p99 at 64 connections`, many, "send", 1, "p99"),
    row(`${label}, 64 connections`, many, "insert", 3),
    row(`${label}, one connection`, one, "insert", 0.8),
  ];
}
