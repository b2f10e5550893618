import Database from "better-sqlite3";
import { Cluster, Redis } from "ioredis";
import pg from "pg";
import { createClient, createCluster } from "redis";
import { expectTypeOf, test } from "vitest";
import { createInbox, createMirror, createReceiver, type MirrorSource, once, route, type Webhooks } from ".";
import { postgresStore } from "./stores/postgres";
import { redisStore } from "./stores/redis";
import { sqliteStore } from "./stores/sqlite";

type Event =
  { id: string; type: "page.created"; page: string } | { id: string; type: "comment.created"; text: string };
declare const webhooks: Webhooks<Event>;
declare const source: MirrorSource<{ id: string }, Event>;

test("`tx` is the driver's own handle", () => {
  const postgres = postgresStore(new pg.Pool());
  createInbox({ webhooks, store: postgres }).work((_, { transaction }) =>
    transaction((tx) => expectTypeOf(tx).toEqualTypeOf<pg.PoolClient>()),
  );
  createMirror({
    source,
    store: postgres,
    name: "a",
    apply: (_, tx) => expectTypeOf(tx).toEqualTypeOf<pg.PoolClient>(),
  });
  createReceiver({
    webhooks,
    store: sqliteStore(new Database()),
    handler: (_, { transaction }) => transaction((tx) => expectTypeOf(tx).toEqualTypeOf<Database.Database>()),
  });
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
