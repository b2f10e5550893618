import { PGlite } from "@electric-sql/pglite";
import { createClient } from "@libsql/client";
import { drizzle } from "drizzle-orm/better-sqlite3";
import { Kysely, PostgresDialect, SqliteDialect } from "kysely";
import mysql from "mysql2/promise";
import pg from "pg";
import postgres from "postgres";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { driverSuite } from "../../../test/support/driver-suite";
import { DRIVERS, OLD_DRIVERS, openPool } from "../../../test/support/drivers";
import { startProxy } from "../../../test/support/proxy.mjs";
import { openSqlite, uniqueName } from "../../../test/support/stores";
import { once } from "../..";
import { fromDrizzle, fromKysely, fromPglite, fromPostgresJs, fromPrisma, postgresStore } from ".";

const url = inject("postgresUrl");

describe.skipIf(!url).each(Object.entries({ ...DRIVERS, ...OLD_DRIVERS }))("on %s", (_name, driver) =>
  driverSuite(url, driver),
);

test.skipIf(!inject("pgbouncerUrl")).for(Object.keys(DRIVERS))(
  "behind PgBouncer, a transaction on %s that is reported as committed is",
  async (name) => {
    const { connect, execute } = DRIVERS[name];
    const [admin, schema] = [openPool(), uniqueName()];
    await admin.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (n int)`);
    const store = postgresStore(connect(inject("pgbouncerUrl")).client, { schema });
    const insert = (n) =>
      once(store, `k${n}`, ({ transaction }) =>
        transaction((tx) => execute(tx, `INSERT INTO ${schema}.effects VALUES (${n})`)),
      );
    for (let round = 0; round < 10; round++)
      await Promise.all([0, 1, 2, 3, 4, 5].map((n) => insert(6 * round + n)));
    expect((await admin.query(`SELECT FROM ${schema}.effects`)).rowCount).toBe(60);
  },
);

test.skipIf(!url)(
  "an ORM's connection that goes silent as a transaction opens is named as lost",
  async () => {
    const proxy = await startProxy(url);
    onTestFinished(proxy.close);
    const store = postgresStore(DRIVERS.Kysely.connect(proxy.url).client, {
      schema: uniqueName(),
      idleTimeoutMs: 5000,
    });
    await once(store, "first", () => {});
    proxy.loseReplyTo("open_transaction", "mute");
    const transacting = once(store, "k", ({ transaction }) => transaction(() => {}));
    await expect(transacting.finally(proxy.cut)).rejects.toThrow("connection was lost");
  },
);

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
