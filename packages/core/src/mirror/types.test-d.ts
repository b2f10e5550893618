import { drizzle } from "drizzle-orm/node-postgres";
import type { Kysely, Transaction } from "kysely";
import pg from "pg";
import postgres from "postgres";
import { expectTypeOf, test } from "vitest";
import { createMirror, createMirrorGroup, type MirrorMember, type MirrorSource } from "..";
import { fromDrizzle, fromKysely, fromPostgresJs, postgresStore } from "../stores/postgres";

type Change = { id: string };
declare const source: MirrorSource<Change, { type: string }>;
declare const kysely: Kysely<{ tasks: Change }>;

test("`apply` gets the client's own transaction, in a mirror and in a group", () => {
  createMirror({
    source,
    store: postgresStore(fromPostgresJs(postgres())),
    name: "a",
    apply: (_, tx) => expectTypeOf(tx).toEqualTypeOf<postgres.TransactionSql>(),
  });
  const db = drizzle(new pg.Pool());
  createMirror({
    source,
    store: postgresStore(fromDrizzle(db)),
    name: "a",
    apply: (_, tx) => expectTypeOf(tx).toEqualTypeOf<Parameters<Parameters<typeof db.transaction>[0]>[0]>(),
  });
  createMirrorGroup({
    source: async () => source,
    store: postgresStore(fromKysely(kysely)),
    name: "a",
    apply(changes, tx, member) {
      expectTypeOf(changes).toEqualTypeOf<Change[]>();
      expectTypeOf(tx).toEqualTypeOf<Transaction<{ tasks: Change }>>();
      expectTypeOf(member).toEqualTypeOf<MirrorMember>();
    },
  });
});
