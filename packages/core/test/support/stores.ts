import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PGlite } from "@electric-sql/pglite";
import { memoryStore } from "@hooks/core";
import { fromDrizzle, fromPglite, postgresStore } from "@hooks/core/postgres";
import { redisStore } from "@hooks/core/redis";
import { sqliteStore } from "@hooks/core/sqlite";
import Database from "better-sqlite3";
import { drizzle } from "drizzle-orm/pglite";
import { Redis } from "ioredis";
import Libsql from "libsql";
import { createClient } from "redis";
import { describe, inject, onTestFinished } from "vitest";
import { DRIVERS, executeOnDrizzle, openPool } from "./drivers";

export const uniqueName = () => `t${crypto.randomUUID().replaceAll("-", "")}`;

export function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), "hooks-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, "test.db");
}

export function openSqlite(file = scratchFile(), Client = Database) {
  const db = new Client(file);
  onTestFinished(() => void db.close());
  return db;
}

export { openPool };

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

function sqlite(Client = Database) {
  const file = scratchFile();
  const db = openSqlite(file, Client);
  db.exec("CREATE TABLE effects (id TEXT)");
  return {
    config: { kind: "sqlite", file },
    open: () => sqliteStore(openSqlite(file, Client)),
    dump: () => db.prepare("SELECT key, error, CAST(body AS TEXT) AS body FROM hooks_claims").all(),
    table: {
      insert: (tx, id) => tx.prepare("INSERT INTO effects VALUES (?)").run(id),
      count: (id) => db.prepare("SELECT 1 FROM effects WHERE id = ?").all(id).length,
    },
  };
}

const insertInto = (schema, id) => `INSERT INTO ${schema}.effects VALUES ('${id.replaceAll("'", "''")}')`;

/** Starting one takes seconds, so a test file shares it. */
let pgliteDatabase: PGlite;

async function pglite(wrap, execute) {
  pgliteDatabase ??= new PGlite();
  const schema = uniqueName();
  await pgliteDatabase.exec(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (id text)`);
  return {
    open: () => postgresStore(wrap(pgliteDatabase), { schema }),
    table: {
      insert: async (tx, id) => execute(tx, insertInto(schema, id)),
      count: async (id) =>
        (await pgliteDatabase.query(`SELECT 1 FROM ${schema}.effects WHERE id = $1`, [id])).rows.length,
    },
  };
}

/** The URL of the same server, with a setting that its sessions start with. */
export const withSetting = (url, name, value) =>
  `${url}?options=${encodeURIComponent(`-c ${name}=${value.replace(" ", "\\ ")}`)}`;

async function postgres(url, { connect, execute } = DRIVERS.pg) {
  const schema = uniqueName();
  const pool = openPool(url);
  await pool.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (id text)`);
  return {
    config: { kind: "postgres", url, schema },
    open: () => postgresStore(connect(url).client, { schema }),
    dump: async () =>
      (await pool.query(`SELECT key, error, encode(body, 'escape') AS body FROM ${schema}.claims`)).rows,
    table: {
      insert: async (tx, id) => execute(tx, insertInto(schema, id)),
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

const OTHER_DRIVERS = Object.keys(DRIVERS).filter((name) => name !== "pg");
/** PostgreSQL with these as its default isolation. */
export const STRICT_LEVELS = ["repeatable read", "serializable"];

export const backends = {
  memory: { create: memory, available: true },
  SQLite: { create: sqlite, available: true },
  PostgreSQL: { create: () => postgres(postgresUrl), available: postgresUrl },
  PgBouncer: { create: () => postgres(pgbouncerUrl), available: pgbouncerUrl },
  libsql: { create: () => sqlite(Libsql), available: true },
  PGlite: { create: () => pglite(fromPglite, (tx, text) => tx.query(text)), available: true },
  "Drizzle on PGlite": {
    create: () => pglite((db) => fromDrizzle(drizzle(db)), executeOnDrizzle),
    available: true,
  },
  ...Object.fromEntries(
    OTHER_DRIVERS.map((name) => [
      name,
      { create: () => postgres(postgresUrl, DRIVERS[name]), available: postgresUrl },
    ]),
  ),
  ...Object.fromEntries(
    STRICT_LEVELS.map((level) => [
      level,
      {
        create: () => postgres(withSetting(postgresUrl, "default_transaction_isolation", level)),
        available: postgresUrl,
      },
    ]),
  ),
  ioredis: { create: () => redis(redisUrl, openIoredis), available: redisUrl },
  redis: { create: () => redis(redisUrl, openNodeRedis), available: redisUrl },
};

export const DATABASES = ["SQLite", "PostgreSQL", "PgBouncer"];
export const TRANSACTIONAL = ["memory", ...DATABASES];
export const ALL = [...TRANSACTIONAL, "ioredis", "redis"];
/** The same databases through other clients, or set up otherwise. */
export const VARIANTS = Object.keys(backends).filter((name) => !ALL.includes(name));

/** Declares the same tests for each named store. */
export function onStores(names, declare) {
  for (const name of names) {
    describe.skipIf(!backends[name].available)(`on ${name}`, () => declare(backends[name].create, name));
  }
}
