import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { memoryStore } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { redisStore } from "@hooks/core/redis";
import { sqliteStore } from "@hooks/core/sqlite";
import Database from "better-sqlite3";
import { Redis } from "ioredis";
import pg from "pg";
import { createClient } from "redis";
import { describe, inject, onTestFinished } from "vitest";

export const uniqueName = () => `t${crypto.randomUUID().replaceAll("-", "")}`;

export function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), "hooks-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, "test.db");
}

export function openSqlite(file = scratchFile()) {
  const db = new Database(file);
  onTestFinished(() => void db.close());
  return db;
}

export function openPool(connectionString = inject("postgresUrl"), options = {}) {
  const pool = new pg.Pool({ connectionString, ...options });
  onTestFinished(() => pool.end());
  return pool;
}

// Each makes an empty database for the current test. `open` gives a store on a connection of its own,
// `table` is a table of the application's, and `config` lets another process open the same data.

function memory() {
  const store = memoryStore();
  const rows = [];
  const table = {
    insert: (_tx, id) => rows.push(id),
    count: (id) => rows.filter((row) => row === id).length,
  };
  return { open: () => store, table };
}

function sqlite() {
  const file = scratchFile();
  const db = openSqlite(file);
  db.exec("CREATE TABLE effects (id TEXT)");
  return {
    config: { kind: "sqlite", file },
    open: () => sqliteStore(openSqlite(file)),
    dump: () => db.prepare("SELECT key, error, CAST(body AS TEXT) AS body FROM hooks_claims").all(),
    table: {
      insert: (tx, id) => tx.prepare("INSERT INTO effects VALUES (?)").run(id),
      count: (id) => db.prepare("SELECT count(*) FROM effects WHERE id = ?").pluck().get(id),
    },
  };
}

async function postgres(url) {
  const schema = uniqueName();
  const pool = openPool(url);
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (id text)`);
  return {
    config: { kind: "postgres", url, schema },
    open: () => postgresStore(openPool(url), { schema }),
    dump: async () =>
      (await pool.query(`SELECT key, error, encode(body, 'escape') AS body FROM ${schema}.claims`)).rows,
    table: {
      insert: (tx, id) => tx.query(`INSERT INTO ${schema}.effects VALUES ($1)`, [id]),
      count: async (id) => (await pool.query(`SELECT FROM ${schema}.effects WHERE id = $1`, [id])).rowCount,
    },
  };
}

export function openIoredis(url) {
  const client = new Redis(url);
  onTestFinished(() => client.disconnect());
  return client;
}

export async function openNodeRedis(url) {
  const client = await createClient({ url }).connect();
  onTestFinished(() => client.destroy());
  return client;
}

function redis(url, connect) {
  const prefix = uniqueName();
  return {
    config: { kind: "redis", url, prefix },
    open: async () => redisStore(await connect(url), { prefix }),
  };
}

const [postgresUrl, pgbouncerUrl, redisUrl] = ["postgresUrl", "pgbouncerUrl", "redisUrl"].map((name) =>
  inject(name),
);

export const backends = {
  memory: { create: memory, available: true },
  SQLite: { create: sqlite, available: true },
  PostgreSQL: { create: () => postgres(postgresUrl), available: postgresUrl },
  PgBouncer: { create: () => postgres(pgbouncerUrl), available: pgbouncerUrl },
  ioredis: { create: () => redis(redisUrl, openIoredis), available: redisUrl },
  redis: { create: () => redis(redisUrl, openNodeRedis), available: redisUrl },
};

export const DATABASES = ["SQLite", "PostgreSQL", "PgBouncer"];
export const TRANSACTIONAL = ["memory", ...DATABASES];
export const ALL = Object.keys(backends);

/** Declares the same tests for each named store. */
export function onStores(names, declare) {
  for (const name of names) {
    describe.skipIf(!backends[name].available)(`on ${name}`, () => declare(backends[name].create, name));
  }
}
