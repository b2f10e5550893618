// The databases of a fault run. `query` has a connection of its own, which no fault but a crash touches.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Database from "better-sqlite3";
import pg from "pg";
import { startProxy } from "../support/proxy.mjs";
import { startPostgres } from "../support/servers.mjs";

export const LEASE_MS = 1000;

export async function postgres() {
  const server = await startPostgres();
  const pool = new pg.Pool({ connectionString: server.url }).on("error", () => {});
  await pool.query("CREATE SCHEMA app; CREATE TABLE app.effects (id text)");
  return {
    replicas: 3,
    faults: [
      "kill",
      "freeze",
      "cut",
      "fillPool",
      "kill",
      "loseCommitReply",
      "halfOpen",
      "freeze",
      "crash",
      "calm",
    ],
    async connect() {
      const network = await startProxy(server.url, { roundTripMs: 2 });
      return {
        network,
        config: { kind: "postgres", url: network.url, schema: "app", idleTimeoutMs: LEASE_MS },
      };
    },
    claims: "app.claims",
    effects: "app.effects",
    now: "now()",
    query: async (sql) => (await pool.query(sql)).rows,
    crash: () => server.crash().then(server.start),
    close: () => pool.end().then(server.stop),
  };
}

export function sqlite() {
  const folder = mkdtempSync(join(tmpdir(), "hooks-"));
  const file = join(folder, "faults.db");
  // No waiting for a lock: this process is the one that would have to thaw its frozen holder.
  const db = new Database(file, { timeout: 0 });
  db.exec("CREATE TABLE effects (id TEXT)");
  return {
    replicas: 2,
    faults: ["kill", "freeze", "kill", "freeze", "calm"],
    connect: () => ({ config: { kind: "sqlite", file } }),
    claims: "hooks_claims",
    effects: "effects",
    now: "unixepoch('subsec') * 1000",
    query: async (sql) => db.prepare(sql).all(),
    close() {
      db.close();
      rmSync(folder, { recursive: true });
    },
  };
}
