// Each PostgreSQL client as an application would hand it to the store, and a raw statement on its `tx`.
import { fromDrizzle, fromKysely, fromPostgresJs } from "@hooks/core/postgres";
import { sql as drizzleSql } from "drizzle-orm";
import { drizzle as drizzleOnPg } from "drizzle-orm/node-postgres";
import { drizzle as drizzleOnPostgresJs } from "drizzle-orm/postgres-js";
import { CamelCasePlugin, Kysely, sql as kyselySql, ParseJSONResultsPlugin, PostgresDialect } from "kysely";
import * as oldKysely from "kysely27";
import pg from "pg";
import postgres from "postgres";
import postgres3 from "postgres3";
import { inject, onTestFinished } from "vitest";

export function openPool(connectionString = inject("postgresUrl"), options = {}) {
  const pool = new pg.Pool({ connectionString, ...options });
  onTestFinished(() => (pool.ending ? undefined : pool.end()));
  return pool;
}

function openPostgresJs(connect, url, max) {
  const sql = connect(url, { max, transform: connect.pascal, onnotice() {} });
  onTestFinished(() => sql.end({ timeout: 0 }));
  return sql;
}

const onPostgresJs = (connect) => ({
  connect(url, max = 10) {
    const sql = openPostgresJs(connect, url, max);
    return { client: fromPostgresJs(sql), query: async (text) => sql.unsafe(text) };
  },
  execute: (tx, text) => tx.unsafe(text),
  insertWithParameter: (tx, text) => tx.unsafe(text, ["e"]),
});

function onPool(wrap) {
  return (url, max = 10) => {
    const pool = openPool(url, { max }).on("error", () => {});
    return { client: wrap(pool), query: (text) => pool.query(text) };
  };
}

const executeOnKysely = (tx, text) => kyselySql.raw(text).execute(tx);
export const executeOnDrizzle = (tx, text) => tx.execute(drizzleSql.raw(text));

const openOldKysely = (pool) => new oldKysely.Kysely({ dialect: new oldKysely.PostgresDialect({ pool }) });

/** Kysely 0.27 goes on sending a transaction's statements after its end. */
export const OLD_DRIVERS = {
  "Kysely 0.27": {
    connect: onPool((pool) => fromKysely(openOldKysely(pool), { pool })),
    execute: (tx, text) => oldKysely.sql.raw(text).execute(tx),
  },
};

/**
 * `connect` gives what `postgresStore` takes, and a way for the application to use the same pool. On a client that
 * `hidesConnections`, the store can neither keep one nor close one. One that `hidesLosses` tells of a lost
 * connection only at the next statement, and one that `hidesStatements` does not show what goes through `tx`.
 */
export const DRIVERS = {
  pg: { connect: onPool((pool) => pool), execute: (tx, text) => tx.query(text) },
  "postgres.js": onPostgresJs(postgres),
  "postgres.js 3": { ...onPostgresJs(postgres3), hidesConnections: true },
  Kysely: {
    connect: onPool((pool) => {
      const plugins = [new CamelCasePlugin(), new ParseJSONResultsPlugin()];
      return fromKysely(new Kysely({ dialect: new PostgresDialect({ pool }), plugins }), { pool });
    }),
    execute: executeOnKysely,
  },
  "Kysely without its pool": {
    connect: onPool((pool) => {
      // Kysely itself lets a lost connection end the process.
      pool.on("connect", (client) => client.on("error", () => {}));
      return fromKysely(new Kysely({ dialect: new PostgresDialect({ pool }) }));
    }),
    execute: executeOnKysely,
    extraRoundTrips: 4,
    hidesConnections: true,
    hidesLosses: true,
    neverIdles: true,
  },
  Drizzle: { connect: onPool((pool) => fromDrizzle(drizzleOnPg(pool))), execute: executeOnDrizzle },
  "Drizzle on postgres.js": {
    connect(url, max = 10) {
      const sql = openPostgresJs(postgres, url, max);
      return { client: fromDrizzle(drizzleOnPostgresJs(sql)), query: async (text) => sql.unsafe(text) };
    },
    execute: executeOnDrizzle,
  },
};
