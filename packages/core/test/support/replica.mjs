// One replica of an application, on the built packages, for tests that need real processes.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, createReceiver } from "@hooks/core";
import { toNodeHandler } from "@hooks/core/node";
import { defineWebhooks } from "@hooks/core/provider";
import { acme } from "./acme.mjs";

const { database, mode, port = 0, work, options } = JSON.parse(process.argv[2]);

const connect = {
  async sqlite({ file }) {
    const [{ sqliteStore }, { default: Database }] = await Promise.all([
      import("@hooks/core/sqlite"),
      import("better-sqlite3"),
    ]);
    return {
      store: sqliteStore(new Database(file)),
      insert: (tx, id) => tx.prepare("INSERT INTO effects VALUES (?)").run(id),
    };
  },
  async postgres({ url, schema, idleTimeoutMs }) {
    const [{ postgresStore }, { Pool }] = await Promise.all([import("@hooks/core/postgres"), import("pg")]);
    return {
      store: postgresStore(new Pool({ connectionString: url }), { schema, idleTimeoutMs }),
      insert: (tx, id) => tx.query(`INSERT INTO ${schema}.effects VALUES ($1)`, [id]),
    };
  },
  async redis({ url, prefix }) {
    const [{ redisStore }, { Redis }] = await Promise.all([import("@hooks/core/redis"), import("ioredis")]);
    return { store: redisStore(new Redis(url), { prefix }) };
  },
};
const { store, insert } = await connect[database.kind](database);
const die = () => process.kill(process.pid, "SIGKILL");

async function handler(event, { transaction }) {
  if (event.announce) await new Promise((resolve) => process.send({ started: event.id }, resolve));
  if (event.type === "poison") die();
  if (event.workMs) await sleep(event.workMs);
  if (insert) await transaction((tx) => insert(tx, event.id));
}

const shared = { webhooks: defineWebhooks(acme), store, onError() {}, ...options };
const endpoint =
  mode === "receiver"
    ? createReceiver({ ...shared, handler })
    : createInbox({ ...shared, key: (event) => event.key, backoffMs: () => 50 });
const server = createServer(toNodeHandler(endpoint)).listen(port, "127.0.0.1", () => {
  process.send({ port: server.address().port }, () => work && endpoint.work(handler, { pollMs: 50 }));
});
process.on("disconnect", die);
