// Fresh databases and stores. `close` removes everything that a round made.
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { memoryStore } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { redisStore } from "@hooks/core/redis";
import { sqliteStore } from "@hooks/core/sqlite";
import Database from "better-sqlite3";
import { Redis } from "ioredis";
import pg from "pg";
import { options } from "./measure.mjs";
import { nativeBinding } from "./native.mjs";
import { acrossNetwork } from "./network.mjs";

let admin;

const openers = {
  memory: () => ({ store: memoryStore(), close() {} }),

  SQLite() {
    const folder = mkdtempSync(join(options.scratch, "sqlite-"));
    const db = new Database(join(folder, "bench.db"), { nativeBinding });
    const statements = new Map();
    /** Takes PostgreSQL's `$1`, used once each and in order. */
    function run(tx, sql, values = []) {
      if (!statements.has(sql)) statements.set(sql, tx.prepare(sql.replace(/\$\d/g, "?")));
      const statement = statements.get(sql);
      return statement.reader ? statement.pluck().get(values) : statement.run(values);
    }
    return {
      db,
      store: sqliteStore(db),
      run,
      value: async (sql) => run(db, sql),
      close() {
        db.close();
        rmSync(folder, { recursive: true });
      },
    };
  },

  async PostgreSQL({ poolSize = 10, roundTripMs } = {}) {
    admin ??= new pg.Pool({ connectionString: options.postgres, max: 1 });
    const name = `bench_${crypto.randomUUID().slice(0, 8)}`;
    await admin.query(`CREATE DATABASE ${name}`);
    const url = await acrossNetwork(new URL(name, options.postgres).href, roundTripMs);
    const pool = new pg.Pool({ connectionString: url, max: poolSize });
    return {
      url,
      pool,
      store: postgresStore(pool),
      run: (tx, sql, values) => tx.query(sql, values),
      value: async (text) => Number((await pool.query({ text, rowMode: "array" })).rows[0]?.[0]),
      /** Opens every connection, so that no round pays for that. */
      warm: () => Promise.all(Array.from({ length: poolSize }, () => pool.query("SELECT"))),
      async close() {
        await pool.end();
        // This also forces a checkpoint, so that no side inherits another's unwritten pages.
        await admin.query(`DROP DATABASE ${name}`);
      },
    };
  },

  async Redis() {
    const client = new Redis(options.redis);
    await client.flushall();
    return { client, store: redisStore(client), close: () => client.quit() };
  },
};

export const SQL_STORES = ["SQLite", "PostgreSQL"];
export const open = async (kind, settings) => openers[kind](settings);

export async function withStore(kind, use, settings) {
  const opened = await open(kind, settings);
  const result = await use(opened);
  await opened.close();
  return result;
}

/** Counts the queries on a pool's connections. Call it before the pool opens any. */
export function countQueries(pool) {
  let queries = 0;
  pool.on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (...args) => {
      queries++;
      return query(...args);
    };
  });
  return {
    async during(work) {
      const before = queries;
      await work();
      return queries - before;
    },
  };
}
