// One replica of an application, on the built packages, for tests that need real processes.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { importFrom } from "../../../../scripts/released.mjs";
import { acme } from "./acme.mjs";
import { monotonicMs } from "./processes.mjs";

const { database, mode, port = 0, work, options, release, batchSize } = JSON.parse(process.argv[2]);

/** `release` is the folder of another release's packages. */
const load = (entry) => (release ? importFrom(release, entry) : import(entry));
const [{ createInbox, createReceiver, inBatches }, { toNodeHandler }, { defineWebhooks }] = await Promise.all(
  ["@hooks/core", "@hooks/core/node", "@hooks/core/provider"].map(load),
);

const connect = {
  async sqlite({ file }) {
    const [{ sqliteStore }, { default: Database }] = await Promise.all([
      load("@hooks/core/sqlite"),
      import("better-sqlite3"),
    ]);
    return {
      store: sqliteStore(new Database(file)),
      insert: (tx, ids) =>
        tx.prepare("INSERT INTO effects SELECT value FROM json_each(?)").run(JSON.stringify(ids)),
    };
  },
  async postgres({ url, schema, idleTimeoutMs }) {
    const [{ postgresStore }, { Pool }] = await Promise.all([load("@hooks/core/postgres"), import("pg")]);
    const pool = new Pool({ connectionString: url });
    return {
      store: postgresStore(pool, { schema, idleTimeoutMs }),
      insert: (tx, ids, ms) =>
        tx.query(`INSERT INTO ${schema}.effects SELECT unnest($1::text[]) FROM pg_sleep(${ms / 1000})`, [
          ids,
        ]),
      // With a time limit of its own, or a half-open connection would be the application's for good.
      ownQuery: (ms) => pool.query({ text: `SELECT pg_sleep(${ms / 1000})`, query_timeout: ms + 2000 }),
    };
  },
  async redis({ url, prefix }) {
    const [{ redisStore }, { Redis }] = await Promise.all([load("@hooks/core/redis"), import("ioredis")]);
    return { store: redisStore(new Redis(url), { prefix }) };
  },
};
const { store, insert, ownQuery = sleep } = await connect[database.kind](database);
const die = () => process.kill(process.pid, "SIGKILL");

async function prepare(event) {
  if (event.announce) await new Promise((resolve) => process.send({ started: event.id }, resolve));
  if (event.type === "poison") die();
  if (event.workMs) await sleep(event.workMs);
  if (event.queryMs) await ownQuery(event.queryMs);
}

async function handleAll(events, { transaction }) {
  const attempt = { startedAt: monotonicMs(), committed: false };
  try {
    await Promise.all(events.map(prepare));
    attempt.endedAt = monotonicMs();
    const pauseMs = Math.max(...events.map(({ insertMs = 0 }) => insertMs));
    if (insert)
      await transaction((tx) =>
        insert(
          tx,
          events.map(({ id }) => id),
          pauseMs,
        ),
      );
    attempt.committed = true;
  } finally {
    for (const key of new Set(events.flatMap((event) => event.key ?? [])))
      process.send({ attempt: { key, endedAt: monotonicMs(), ...attempt } });
  }
}

const handleBatch = (deliveries, context) =>
  handleAll(
    deliveries.map(({ event }) => event),
    context,
  );
const handler = batchSize
  ? inBatches(handleBatch, { size: batchSize })
  : (event, context) => handleAll([event], context);

async function keepQuerying(ms, until) {
  while (Date.now() < until) await ownQuery(ms).catch(() => sleep(ms));
}

const shared = { webhooks: defineWebhooks(acme), store, onError() {}, ...options };
const endpoint =
  mode === "receiver"
    ? createReceiver({ ...shared, handler })
    : createInbox({ ...shared, key: (event) => event.key, backoffMs: () => 50 });
const server = createServer(toNodeHandler(endpoint)).listen(port, "127.0.0.1", () => {
  process.send({ port: server.address().port }, () => work && endpoint.work(handler, { pollMs: 50 }));
});
process.on("message", ({ connections, queryMs, forMs }) => {
  for (let n = 0; n < connections; n++) void keepQuerying(queryMs, Date.now() + forMs);
});
process.on("SIGTERM", () => endpoint.close().then(() => process.exit()));
process.on("disconnect", die);
