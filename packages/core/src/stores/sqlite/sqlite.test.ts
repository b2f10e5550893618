import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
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
  expect(db.pragma("busy_timeout", { simple: true })).toBe(5000);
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
  expect(db.prepare("SELECT id FROM parents").pluck().all()).toEqual(["a", "b"]);
  expect(await once(store, "k1", () => {})).toMatchObject({ ran: true });
});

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
