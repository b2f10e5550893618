import { PGlite } from "@electric-sql/pglite";
import { createClient } from "@libsql/client";
import { drizzle } from "drizzle-orm/better-sqlite3";
import { Kysely, PostgresDialect, SqliteDialect } from "kysely";
import mysql from "mysql2/promise";
import pg from "pg";
import postgres from "postgres";
import { describe, expect, inject, test } from "vitest";
import { driverSuite } from "../../../test/support/driver-suite";
import { DRIVERS } from "../../../test/support/drivers";
import { openSqlite } from "../../../test/support/stores";
import { fromDrizzle, fromKysely, fromPglite, fromPostgresJs, fromPrisma, postgresStore } from ".";

const url = inject("postgresUrl");

describe.skipIf(!url).each(Object.keys(DRIVERS))("on %s", (name) => driverSuite(url, DRIVERS[name]));

test.each([
  ["a connection string", () => postgresStore("postgres://127.0.0.1/app")],
  ["a lone pg client", () => postgresStore(new pg.Client())],
  ["postgres.js with no driver", () => postgresStore(postgres())],
  ["PGlite with no driver", () => postgresStore(Object.create(PGlite.prototype))],
  [
    "Kysely with no driver",
    () => postgresStore(new Kysely({ dialect: new PostgresDialect({ pool: new pg.Pool() }) })),
  ],
  ["a mysql2 pool", () => postgresStore(mysql.createPool({ host: "127.0.0.1" }))],
  ["a libSQL client", () => postgresStore(createClient({ url: "http://127.0.0.1:1" }))],
  [
    "Kysely on SQLite",
    () => fromKysely(new Kysely({ dialect: new SqliteDialect({ database: openSqlite() }) })),
  ],
  ["Drizzle on SQLite", () => fromDrizzle(drizzle(openSqlite()))],
  ["a pool given as postgres.js", () => fromPostgresJs(new pg.Pool())],
  ["a pool given as PGlite", () => fromPglite(new pg.Pool())],
  ["a pool given as Prisma", () => fromPrisma(new pg.Pool())],
])("%s is refused with the list of what is supported", (_name, make) => {
  expect(make).toThrow(/`pg` Pool.*fromPostgresJs.*fromPglite.*fromKysely.*fromDrizzle.*fromPrisma/);
});
