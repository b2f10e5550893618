import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "@libsql/client";
import Database from "better-sqlite3";
import { drizzle } from "drizzle-orm/better-sqlite3";
import { sqliteTable, text } from "drizzle-orm/sqlite-core";
import Libsql from "libsql";
import mysql from "mysql2/promise";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { loadSqlite } from "../../../test/fixtures/v1/load.mjs";
import { deliver, until, webhooks } from "../../../test/support/provider";
import { openSqlite, scratchFile } from "../../../test/support/stores";
import { createInbox, once } from "../..";
import { sqliteStore } from ".";

const inboxOn = (db, options = {}) =>
  createInbox({ webhooks: webhooks(), store: sqliteStore(db), onError() {}, ...options });
const transact = (store, key, run) => once(store, key, ({ transaction }) => transaction(run));

test("making a store touches nothing, and commits are durable even if the application lowers the setting", async () => {
  const db = openSqlite();
  const store = sqliteStore(db);
  expect(db.prepare("SELECT * FROM sqlite_master").all()).toEqual([]);
  await once(store, "first", () => {});
  db.pragma("synchronous = OFF");
  const { value } = await transact(store, "k", (tx) =>
    ["synchronous", "journal_mode"].map((name) => tx.pragma(name, { simple: true })),
  );
  expect(value).toEqual([2, "wal"]);
});

test("settings that the application changes later are left as it set them", async () => {
  const db = openSqlite();
  const store = sqliteStore(db);
  await once(store, "first", () => {});
  for (const [timeout, synchronous] of [
    [123, 0],
    [456, 3],
    [789, 1],
  ]) {
    db.exec(`PRAGMA busy_timeout = ${timeout}; PRAGMA synchronous = ${synchronous}`);
    const { value } = await transact(store, `k${timeout}`, (tx) =>
      tx.pragma("synchronous", { simple: true }),
    );
    const settings = ["busy_timeout", "synchronous"].map((name) => db.pragma(name, { simple: true }));
    expect([value, ...settings]).toEqual([Math.max(synchronous, 2), timeout, synchronous]);
  }
});

test("what a promise writes later through `tx` or its statements is refused, and they serve the next callback", async () => {
  const db = openSqlite();
  db.exec("CREATE TABLE effects (id)");
  const store = sqliteStore(db);
  let [insert, late] = [undefined, []];
  const leaky = (tx) => {
    insert = tx.prepare("INSERT INTO effects VALUES (1)").bind();
    const nested = tx.transaction(() => db.exec("INSERT INTO effects VALUES (3)"));
    const writes = [
      () => insert.run(),
      () => tx.exec("INSERT INTO effects VALUES (2)"),
      nested,
      () => nested.immediate(),
    ];
    late = writes.map((write) => sleep(1).then(write));
    return Promise.allSettled(late);
  };
  await expect(transact(store, "k", leaky)).rejects.toThrow("synchronous");
  for (const write of late) await expect(write).rejects.toMatchObject({ code: "transaction_misused" });
  await transact(store, "k", () => insert.run());
  expect(db.prepare("SELECT id FROM effects").pluck().all()).toEqual([1]);
});

test("Drizzle works on `tx`", async () => {
  const db = openSqlite();
  db.exec("CREATE TABLE effects (id)");
  const effects = sqliteTable("effects", { id: text() });
  await transact(sqliteStore(db), "k", (tx) =>
    drizzle(tx).transaction((inner) => inner.insert(effects).values({ id: "a" }).run()),
  );
  expect(drizzle(db).select().from(effects).all()).toEqual([{ id: "a" }]);
});

test("the event loop turns during a long `status`, `purge` and run of `replay`s", async () => {
  const db = openSqlite();
  const inbox = inboxOn(db);
  await inbox.status();
  db.exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250000)
    INSERT INTO hooks_claims (key, status, due_at, received_at, queue, body)
    SELECT 'acme//e' || i || '/', iif(i <= 3000, 'dead', 'pending'), i, i, 'acme',
      CAST(json_object('id', 'e' || i, 'subject', 'u_' || (i % 1000)) AS BLOB) FROM n`);
  async function withTurns(work) {
    let turns = 0;
    let timer = setImmediate(function count() {
      turns++;
      timer = setImmediate(count);
    });
    const result = await work().finally(() => clearImmediate(timer));
    expect(turns).toBeGreaterThan(1);
    return result;
  }
  expect(await withTurns(inbox.status)).toMatchObject({ pending: 247_000, dead: 3000 });
  expect(await withTurns(() => inbox.purge({ subject: "u_777" }))).toBe(250);
  await withTurns(async () => {
    for await (const letter of inbox.list()) await inbox.replay(letter);
  });
  expect(await inbox.status()).toMatchObject({ pending: 249_750, dead: 0 });
});

test.for([false, true])("a restore of the schema alone works (from the release: %s)", async (released) => {
  const file = scratchFile();
  if (released) loadSqlite(file);
  const source = openSqlite(file);
  if (!released) await once(sqliteStore(source), "k", () => {});
  const db = openSqlite();
  db.exec(source.prepare("SELECT group_concat(sql, ';') FROM sqlite_master").pluck().get());
  expect(await deliver(inboxOn(db), { id: "e" })).toBe(200);
  expect(db.prepare("SELECT * FROM hooks_format").all()).toEqual([{ version: 1, tables: 2, routines: 1 }]);
});

test.each([
  ["@libsql/client", () => createClient({ url: "http://127.0.0.1:1" })],
  ["a mysql2 pool", () => mysql.createPool({ host: "127.0.0.1" })],
  ["Drizzle", () => drizzle(openSqlite())],
])("%s is refused with the list of what is supported", (_name, make) => {
  expect(() => sqliteStore(make())).toThrow(/better-sqlite3, node:sqlite, bun:sqlite or libsql/);
});

test.for(["another connection", "the same connection"])(
  "a transaction on %s is waited for without blocking",
  async (who) => {
    const file = scratchFile();
    const db = openSqlite(file);
    // If the driver did the waiting, the timer that ends the transaction below could never fire.
    db.pragma("busy_timeout = 600000");
    const inbox = inboxOn(db, { deadlineMs: 300 });
    await inbox.status();
    const holder = who === "the same connection" ? db : openSqlite(file);
    holder.exec("BEGIN IMMEDIATE");
    expect(await deliver(inbox, { id: "e" })).toBe(503);
    await sleep(10);
    holder.exec("ROLLBACK");
    await until(async () => expect(await deliver(inbox, { id: "e" })).toBe(200));
    expect(await inbox.status()).toMatchObject({ pending: 1 });
  },
);

test.for(["a delivery", "a transaction"])(
  "on libsql, %s that met a lock leaves the connection usable",
  async (what) => {
    const file = scratchFile();
    const [db, holder] = [new Libsql(file), new Libsql(file)];
    onTestFinished(() => void [db, holder].map((each) => each.close()));
    const [inbox, store] = [inboxOn(db), sqliteStore(db)];
    await inbox.status();
    await store.claim([{ key: "k", token: "t", leaseMs: 60_000 }]);
    holder.exec("BEGIN IMMEDIATE; CREATE TABLE effects (id)");
    const settlements = [{ key: "k", token: "t", to: "done", afterMs: 1 }];
    const writing =
      what === "a delivery"
        ? deliver(inbox, { id: "e" })
        : store.transaction({ run() {}, settlements, writes: [] });
    await sleep(50);
    holder.exec("COMMIT");
    db.exec("BEGIN; INSERT INTO effects VALUES (1); COMMIT");
    expect(await writing).toEqual(what === "a delivery" ? 200 : { result: undefined });
    expect(holder.prepare("SELECT id FROM effects").all()).toEqual([{ id: 1 }]);
  },
);

test("an async callback is refused before it can write", async () => {
  const store = sqliteStore(openSqlite());
  let ran = false;
  await expect(transact(store, "k", async () => (ran = true))).rejects.toMatchObject({
    code: "transaction_misused",
  });
  await expect(transact(store, "k", () => Promise.resolve())).rejects.toThrow("synchronous");
  expect(ran).toBe(false);
});

test.each([
  ["breaks a deferred constraint", (tx) => tx.exec("INSERT INTO children VALUES ('orphan')")],
  ["rolls everything back", (tx) => tx.exec("ROLLBACK")],
])("a callback that %s fails alone, and its neighbours write once", async (_name, bad) => {
  const db = openSqlite();
  db.exec(
    "CREATE TABLE parents (id PRIMARY KEY); CREATE TABLE children (id REFERENCES parents DEFERRABLE INITIALLY DEFERRED)",
  );
  const store = sqliteStore(db);
  const good = (id) => (tx) => tx.prepare("INSERT INTO parents VALUES (?)").run(id);
  const results = await Promise.allSettled(
    [good("a"), bad, good("b")].map((run, n) => transact(store, `k${n}`, run)),
  );
  expect(results.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
  expect(results[1].reason.code).toMatch(/SQLITE_CONSTRAINT|transaction_misused/);
  expect(db.prepare("SELECT id FROM parents").pluck().all()).toEqual(["a", "b"]);
  expect(await once(store, "k1", () => {})).toMatchObject({ ran: true });
});

/** As `node:sqlite` before Node 22.16, which does not say whether it is in a transaction. */
function Reticent(file) {
  const db = new Database(file);
  return { exec: (sql) => db.exec(sql), prepare: (sql) => db.prepare(sql), close: () => db.close() };
}

describe.for([
  ["better-sqlite3", Database],
  ["libsql", Libsql],
  ["a client with only `exec` and `prepare`", Reticent],
])("on %s", ([, Client]) => {
  test.for(["INSERT OR ROLLBACK INTO effects VALUES ('before')", "ROLLBACK", "COMMIT", " end transaction;"])(
    "a callback that goes on after `%s` writes everything or nothing",
    async (sql) => {
      const db = openSqlite(scratchFile(), Client);
      db.exec("CREATE TABLE effects (id UNIQUE)");
      const store = sqliteStore(db);
      for (const end of [(tx) => tx.exec(sql), (tx) => tx.prepare(sql).run()]) {
        db.exec("DELETE FROM effects");
        const outcome = await transact(store, crypto.randomUUID(), (tx) => {
          const insert = tx.prepare("INSERT INTO effects VALUES (?)");
          insert.run("before");
          try {
            end(tx);
          } catch {}
          insert.run("after");
        }).catch((error) => error.code);
        expect([outcome, db.prepare("SELECT id FROM effects").all().length]).toMatchObject(
          sql.includes("ROLLBACK") ? ["transaction_misused", 0] : [{ ran: true }, 2],
        );
      }
    },
  );

  test("a delivery waits for another writer without blocking, and changes no setting", async () => {
    const file = scratchFile();
    const [db, holder] = [openSqlite(file, Client), openSqlite(file, Client)];
    db.exec("PRAGMA busy_timeout = 600000");
    const inbox = inboxOn(db);
    await inbox.status();
    const exec = vi.spyOn(db, "exec");
    holder.exec("BEGIN IMMEDIATE");
    const answer = deliver(inbox, { id: "e" });
    await until(() => expect(exec).toHaveBeenCalled());
    holder.exec("COMMIT");
    expect(await answer).toBe(200);
    expect(exec.mock.calls.join()).not.toContain("PRAGMA");
  });
});

test.for(["`tx`", "the database itself"])(
  "an iterator that a callback leaves open on %s harms nothing",
  async (on) => {
    const file = scratchFile();
    const db = openSqlite(file);
    db.exec("CREATE TABLE effects (id); INSERT INTO effects VALUES ('a'), ('b'); PRAGMA busy_timeout = 123");
    const store = sqliteStore(db);
    for (const ending of ["throws", "returns"]) {
      let rows: Iterator<unknown>;
      const outcome = await transact(store, ending, (tx) => {
        tx.prepare("INSERT INTO effects VALUES (?)").run(ending);
        rows = (on === "`tx`" ? tx : db).prepare("SELECT * FROM effects").iterate();
        rows.next();
        if (on !== "`tx`") queueMicrotask(() => rows.return());
        if (ending === "throws") throw new Error("boom");
      }).catch((error) => error.message);
      expect([outcome, db.inTransaction]).toEqual([ending === "throws" ? "boom" : { ran: true }, false]);
      if (on === "`tx`") expect(() => rows.next()).toThrow("had ended");
      rows.return();
    }
    db.exec("INSERT INTO effects VALUES ('later')");
    expect(openSqlite(file).prepare("SELECT id FROM effects").pluck().all()).toEqual([
      "a",
      "b",
      "returns",
      "later",
    ]);
    expect(db.pragma("busy_timeout", { simple: true })).toBe(123);
    for (const _ of db.prepare("SELECT 1").iterate()) expect(() => db.exec("SELECT 1")).toThrow("busy");
  },
);

test("a handled body is gone from the file itself", async () => {
  const file = scratchFile();
  const db = openSqlite(file);
  const inbox = inboxOn(db);
  await deliver(inbox, { id: "e", text: "private-marker ".repeat(2000) });
  const fileHasIt = () =>
    db.pragma("wal_checkpoint(TRUNCATE)") && readFileSync(file).includes("private-marker");
  expect(fileHasIt()).toBe(true);
  await inbox.drain(() => {});
  expect(fileHasIt()).toBe(false);
});

test("a database that gives BigInt works", async () => {
  const inbox = inboxOn(openSqlite().defaultSafeIntegers());
  await deliver(inbox, { id: "e" });
  const handler = vi.fn();
  expect(await inbox.drain(handler)).toMatchObject({ handled: 1 });
  expect(handler.mock.calls[0][1].attempt).toBe(1);
});

test("a newer format, a closed database and a path are each refused by name", async () => {
  const db = openSqlite();
  await once(sqliteStore(db), "k", () => {});
  db.exec("UPDATE hooks_format SET version = 3");
  await expect(once(sqliteStore(db), "k", () => {})).rejects.toMatchObject({ code: "store_version" });
  expect(await deliver(inboxOn(db.close()), { id: "e" })).toBe(503);
  expect(() => sqliteStore("app.db")).toThrow("not a path");
});

test("a callback that goes on writing after it returns is not retried", async () => {
  const inbox = inboxOn(openSqlite(), { backoffMs: () => 0 });
  await deliver(inbox, { id: "e" });
  await inbox.drain((_, { transaction }) => transaction(() => sleep(1)));
  expect(await inbox.inspect("e")).toMatchObject({ status: "dead", attempts: 1 });
});
