import { PGlite, type Transaction as PgliteTransaction } from "@electric-sql/pglite";
import Database from "better-sqlite3";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";
import { Cluster, Redis } from "ioredis";
import type { Kysely, Transaction } from "kysely";
import pg from "pg";
import postgres from "postgres";
import postgres3 from "postgres3";
import { createClient, createCluster } from "redis";
import { expectTypeOf, test } from "vitest";
import {
  createInbox,
  createMirror,
  createReceiver,
  HooksError,
  inBatches,
  type MirrorSource,
  once,
  route,
  type TransactionalStore,
  type Webhooks,
} from ".";
import { refuseUnknownOptions } from "./options/names";
import { fromDrizzle, fromKysely, fromPglite, fromPostgresJs, postgresStore } from "./stores/postgres";
import { redisStore } from "./stores/redis";
import { sqliteStore } from "./stores/sqlite";

type Event =
  { id: string; type: "page.created"; page: string } | { id: string; type: "comment.created"; text: string };
declare const webhooks: Webhooks<Event>;
declare const source: MirrorSource<{ id: string }, Event>;

test("`tx` is the driver's own handle", () => {
  const onPg = postgresStore(new pg.Pool());
  createInbox({ webhooks, store: onPg }).work((_, { transaction }) =>
    transaction((tx) => expectTypeOf(tx).toEqualTypeOf<pg.PoolClient>()),
  );
  createMirror({
    source,
    store: onPg,
    name: "a",
    apply: (_, tx) => expectTypeOf(tx).toEqualTypeOf<pg.PoolClient>(),
  });
  createReceiver({
    webhooks,
    store: sqliteStore(new Database()),
    handler: (_, { transaction }) => transaction((tx) => expectTypeOf(tx).toEqualTypeOf<Database.Database>()),
  });
});

test("on an ORM or another client, `tx` is that one's own transaction", () => {
  const txOf = <Tx>(_store: TransactionalStore<Tx>) => expectTypeOf<Tx>();
  txOf(postgresStore(fromPostgresJs(postgres()))).toEqualTypeOf<postgres.TransactionSql>();
  txOf(postgresStore(fromPostgresJs(postgres3()))).toEqualTypeOf<postgres3.TransactionSql>();
  txOf(postgresStore(fromPglite(new PGlite()))).toEqualTypeOf<PgliteTransaction>();
  const kysely = {} as Kysely<{ tasks: { id: string } }>;
  txOf(postgresStore(fromKysely(kysely, { pool: new pg.Pool() }))).toEqualTypeOf<
    Transaction<{ tasks: { id: string } }>
  >();
  const db = drizzle(new pg.Pool(), { schema: { tasks: pgTable("tasks", { id: text() }) } });
  txOf(postgresStore(fromDrizzle(db))).toEqualTypeOf<Parameters<Parameters<typeof db.transaction>[0]>[0]>();
});

test("a batch's events and `tx` are the inbox's", () => {
  createInbox({ webhooks, store: postgresStore(new pg.Pool()) }).work(
    inBatches((deliveries, { transaction }) => {
      expectTypeOf(deliveries.map(({ event }) => event)).toEqualTypeOf<Event[]>();
      return transaction((tx) => expectTypeOf(tx).toEqualTypeOf<pg.PoolClient>());
    }),
  );
});

test("`transaction` does not compile on Redis", () => {
  const store = redisStore(new Redis());
  once(store, "k", (context) => expectTypeOf(context).not.toHaveProperty("transaction"));
  createReceiver({
    webhooks,
    store,
    handler: (_, context) =>
      expectTypeOf<keyof typeof context>().toEqualTypeOf<"scope" | "signal" | "receivedAt">(),
  });
  // @ts-expect-error no transactions
  once(store, "k", ({ transaction }) => transaction);
});

test("error codes and lists of options are closed", () => {
  // @ts-expect-error no such code
  new HooksError("store_unavailible", "");
  const options: { a?: number; b?: number } = {};
  // @ts-expect-error one is missing
  refuseUnknownOptions("f", options, { a: true });
  // @ts-expect-error one too many
  refuseUnknownOptions("f", options, { a: true, b: true, c: true });
});

test("Redis takes either client, and holds no inbox", () => {
  for (const client of [new Redis(), new Cluster([]), createClient(), createCluster({ rootNodes: [] })])
    redisStore(client);
  // @ts-expect-error no transactions
  createInbox({ webhooks, store: redisStore(new Redis()) });
});

test("once gives the value only where it ran", async () => {
  const result = await once(redisStore(new Redis()), "k", async () => 1);
  if (result.ran) expectTypeOf(result.value).toEqualTypeOf<number>();
  // @ts-expect-error it may not have run
  result.value;
});

test("routes narrow, and a misspelt one does not compile", () => {
  const event = {} as Event;
  route(event, { "comment.*": ({ text }) => expectTypeOf(text).toBeString() });
  // @ts-expect-error misspelt
  route(event, { "page.craeted": () => {} });
  // @ts-expect-error a parsed body
  webhooks.verify({ body: { id: "e" }, headers: {} });
});
