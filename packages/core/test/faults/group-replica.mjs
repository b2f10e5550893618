// One replica of a group that sends to a target over HTTP. A request calls one of the group's methods.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { bottariClient } from "@hooks/bottari";
import { createMirrorGroup } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { finchnodeClient } from "@hooks/finchnode";
import pg from "pg";

const { database, tenants, targetUrl } = JSON.parse(process.argv[2]);

function source({ scope, id }) {
  const { provider, ...options } = tenants[scope];
  if (provider === "finchnode") return finchnodeClient(options).source();
  return bottariClient(options).source({ dataSourceId: id });
}

const pool = new pg.Pool({ connectionString: database.url }).on("error", () => {});
const group = createMirrorGroup({
  store: postgresStore(pool, { schema: database.schema }),
  name: "copies",
  source,
  async send(changes, { signal }, member) {
    const body = JSON.stringify({ member, changes, pid: process.pid });
    const response = await fetch(targetUrl, { method: "POST", body, signal });
    await response.arrayBuffer();
    if (!response.ok) throw new Error(`The target answered ${response.status}`);
  },
  // Short, so that a run has many checks, comparisons and takeovers.
  intervalMs: 3000,
  compareIntervalMs: 8000,
  checkShare: 0.8,
  leaseMs: 2000,
  onError() {},
});

const server = createServer(async (request, response) => {
  try {
    const { method, values } = await json(request);
    response.end(JSON.stringify((await group[method](...values)) ?? null));
  } catch {
    response.writeHead(503).end();
  }
}).listen(0, "127.0.0.1", () => process.send({ port: server.address().port }));
process.on("disconnect", () => process.exit());
await group.run({ pollMs: 200 });
