// Each client on a round's fresh database, with a table `effects`. All but Prisma are the checkout's own installs.
import { execFileSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { PGlite } from "@electric-sql/pglite";
import {
  fromDrizzle,
  fromKysely,
  fromPglite,
  fromPostgresJs,
  fromPrisma,
  postgresStore,
} from "@hooks/core/postgres";
import { sqliteStore } from "@hooks/core/sqlite";
import { PrismaPg } from "@prisma/adapter-pg";
import { sql as drizzleSql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { Kysely, sql as kyselySql, PostgresDialect } from "kysely";
import Libsql from "libsql";
import postgres from "postgres";
import { options } from "./measure.mjs";
import { CACHE, ROOT } from "./paths.mjs";

const CREATE = "CREATE TABLE effects (id text PRIMARY KEY)";
let pglite;

// Generating needs no engine, and these keep it from downloading one or reporting home.
const env = { ...process.env, CHECKPOINT_DISABLE: "1", PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
execFileSync(
  process.execPath,
  ["node_modules/prisma/build/index.js", "generate", "--schema", "lib/schema.prisma"],
  { cwd: ROOT, env },
);
const { PrismaClient } = await import(join(CACHE, "prisma/client.ts"));

const onServer = (connect, execute) => ({
  kind: "PostgreSQL",
  execute,
  async open(db) {
    await db.value(CREATE);
    const { client, close } = connect(db);
    return { store: postgresStore(client), close };
  },
});

const onFile = (connect) => ({
  kind: "SQLite",
  execute: (tx, text) => tx.exec(text),
  open({ db: betterSqlite }) {
    const db = connect?.(join(mkdtempSync(join(options.scratch, "file-")), "bench.db")) ?? betterSqlite;
    db.exec(CREATE);
    return { store: sqliteStore(db), close: connect && (() => db.close()) };
  },
});

export const DRIVERS = {
  "`pg`": onServer(
    ({ pool }) => ({ client: pool }),
    (tx, text) => tx.query(text),
  ),
  "postgres.js": onServer(
    ({ url }) => {
      const sql = postgres(url);
      return { client: fromPostgresJs(sql), close: () => sql.end() };
    },
    (tx, text) => tx.unsafe(text),
  ),
  Kysely: onServer(
    ({ pool }) => ({ client: fromKysely(new Kysely({ dialect: new PostgresDialect({ pool }) }), { pool }) }),
    (tx, text) => kyselySql.raw(text).execute(tx),
  ),
  "Drizzle on `pg`": onServer(
    ({ pool }) => ({ client: fromDrizzle(drizzle({ client: pool })) }),
    (tx, text) => tx.execute(drizzleSql.raw(text)),
  ),
  Prisma: onServer(
    ({ url }) => {
      const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
      return { client: fromPrisma(prisma), close: () => prisma.$disconnect() };
    },
    (tx, text) => tx.$executeRawUnsafe(text),
  ),
  PGlite: {
    kind: "memory",
    execute: (tx, text) => tx.query(text),
    async open() {
      pglite ??= new PGlite();
      await pglite.exec(`DROP SCHEMA IF EXISTS hooks CASCADE; DROP TABLE IF EXISTS effects; ${CREATE}`);
      return { store: postgresStore(fromPglite(pglite)) };
    },
  },
  "better-sqlite3": onFile(),
  "`node:sqlite`": onFile((file) => new DatabaseSync(file)),
  libsql: onFile((file) => new Libsql(file)),
};
