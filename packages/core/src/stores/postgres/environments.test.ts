// Databases and pools that are not set up as PostgreSQL and `pg` are by default.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { deliver, errorLog, startWorker, until, webhooks } from "../../../test/support/provider";
import { startProxy } from "../../../test/support/proxy.mjs";
import { startPostgres, startStandby } from "../../../test/support/servers.mjs";
import { openPool, STRICT_LEVELS, uniqueName, withSetting } from "../../../test/support/stores";
import { createInbox, once } from "../..";
import { encodeValue } from "../../catch-up/state";
import { storeConformance } from "../../testing";
import { postgresStore } from ".";
import { fromPg } from "./drivers/pg";

const url = inject("postgresUrl");
const range = (length) => Array.from({ length }, (_, n) => n);

function inboxOn(client, schema, options = {}) {
  const log = errorLog();
  const store = postgresStore(client, { schema });
  return {
    log,
    store,
    inbox: createInbox({ webhooks: webhooks(), store, onError: log.onError, ...options }),
  };
}

describe.skipIf(!url)("postgresStore", () => {
  test.for([
    ["open", (client) => client.query("BEGIN")],
    ["failed", (client) => client.query("BEGIN; SELECT 1 / 0").catch(() => {})],
    ["still running", (client) => void client.query("BEGIN; SELECT pg_sleep(0.2)")],
  ])(
    "a 200 means committed, though the pool's connection came back with a transaction %s",
    async ([, leak]) => {
      const [pool, schema] = [openPool(url, { max: 1 }), uniqueName()];
      const { inbox } = inboxOn(pool, schema);
      await inbox.status();
      const client = await pool.connect();
      await leak(client);
      client.release();
      expect(await deliver(inbox, { id: "e" })).toBe(200);
      expect(await inboxOn(openPool(), schema).inbox.status()).toMatchObject({ pending: 1 });
    },
  );

  describe.each(["read committed", ...STRICT_LEVELS])("with a default of %s", (level) => {
    const open = () => openPool(withSetting(url, "default_transaction_isolation", level));

    test("two replicas acknowledge and handle keyed events with no error, at the user's level", async () => {
      const schema = uniqueName();
      const replicas = range(2).map(() => inboxOn(open(), schema, { key: (event) => event.key }));
      const [levels, handled] = [new Set(), []];
      for (const { inbox } of replicas) {
        startWorker(inbox, async ({ id }, { transaction }) => {
          const { rows } = await transaction((tx) => tx.query("SHOW transaction_isolation"));
          levels.add(rows[0].transaction_isolation);
          handled.push(id);
        });
      }
      for (const n of range(150)) {
        const copies = replicas.map(({ inbox }) => deliver(inbox, { id: `e${n}`, key: `k${n >> 2}` }));
        expect(await Promise.all(copies)).toEqual([200, 200]);
      }
      await until(() => expect(handled).toHaveLength(150));
      expect([[...levels], replicas.flatMap(({ log }) => log.codes())]).toEqual([[level], []]);
    });

    test("a callback that outlasts several renewals runs once", async () => {
      const store = postgresStore(open(), { schema: uniqueName() });
      let runs = 0;
      const slow = (tx) => ++runs && tx.query("SELECT pg_sleep(1.2)");
      await once(store, "k", ({ transaction }) => transaction(slow), { leaseMs: 1000 });
      expect(runs).toBe(1);
    });
  });

  test("the next event of a key is woken even while a rival holds a lock on its row", async () => {
    const [schema, pool] = [uniqueName(), openPool(url)];
    const { inbox, store } = inboxOn(pool, schema, { key: () => "k" });
    for (const id of ["a", "b"]) await deliver(inbox, { id });
    const [first] = await store.take({ queue: "acme", token: "t", leaseMs: 60_000, limit: 2 });
    const rival = await pool.connect();
    await rival.query(`BEGIN; SELECT FROM ${schema}.claims WHERE status = 'waiting' FOR UPDATE`);
    const completing = store.settle([{ key: first.key, token: "t", to: "done", afterMs: 60_000 }]);
    await Promise.race([completing, sleep(200)]);
    rival.release(true);
    await completing;
    expect(await store.countEvents("acme")).toMatchObject({ due: 1 });
  });

  test("a batch wakes each of its lines once, and so does the next batch on that connection", async () => {
    const { inbox, store } = inboxOn(openPool(url, { max: 1 }), uniqueName(), { key: ({ id }) => id[0] });
    for (const n of range(9)) for (const line of "ab") await deliver(inbox, { id: `${line}${n}` });
    for (const token of ["t", "u"]) {
      const taken = await store.take({ queue: "acme", token, leaseMs: 60_000, limit: 20, perKey: 3 });
      await store.settle(taken.map(({ key }) => ({ key, token, to: "done", afterMs: 60_000 })));
      expect([taken.length, (await store.countEvents("acme")).due]).toEqual([6, 2]);
    }
  });

  test("a take that stops at its limit of keys fills up from them, and says that there is more", async () => {
    const { inbox, store } = inboxOn(openPool(url), uniqueName(), { key: ({ id }) => id.slice(1) });
    for (const turn of "ab") await Promise.all(range(300).map((n) => deliver(inbox, { id: `${turn}${n}` })));
    const take = () => store.take({ queue: "acme", token: "t", leaseMs: 60_000, limit: 520, perKey: 520 });
    const [first, second] = [await take(), await take()];
    expect([first.length, first.more, second.length, second.more]).toEqual([512, true, 88, undefined]);
  });

  test("a row that a dead transaction has locked holds up no other renewal", async () => {
    const [schema, pool] = [uniqueName(), openPool(url)];
    const store = postgresStore(pool, { schema });
    await store.claim(["a", "b", "c"].map((key) => ({ key, token: "t", leaseMs: 1 })));
    const dead = await pool.connect();
    await dead.query(`BEGIN; UPDATE ${schema}.claims SET status = 'done' WHERE key <> 'b'`);
    const settlements = Object.entries({ a: "running", b: "running", c: "pending" });
    const settling = store.settle(settlements.map(([key, to]) => ({ key, token: "t", to, afterMs: 60_000 })));
    expect(await settling.finally(() => dead.release(true))).toEqual([true, true, false]);
    expect(await store.claim([{ key: "b", token: "u", leaseMs: 1 }])).toEqual(["busy"]);
  });

  test("on a database whose encoding lacks a character, errors and state are stored whole", async () => {
    const name = uniqueName();
    await openPool(url).query(`CREATE DATABASE ${name} ENCODING 'LATIN1' TEMPLATE template0`);
    const { inbox, store } = inboxOn(openPool(new URL(name, url).href), "hooks", { maxAttempts: 1 });
    for (const id of ["odd", "plain", "보따리"]) await deliver(inbox, { id, subject: id });
    const result = await inbox.drain(({ id }) => id !== "plain" && Promise.reject(new Error("보따리 🧺")));
    expect([result.handled, (await inbox.inspect("odd")).error]).toEqual([1, "Error: 보따리 🧺"]);
    expect(await inbox.purge({ subject: "보따리" })).toBe(1);
    expect(await store.writeState([{ key: "k", value: encodeValue("보따리") }])).toBe(true);
  });

  test.for([
    ["gives everything as text", () => (text) => text],
    ["spoils all but text", (type) => (text) => (type === 25 ? text : { text })],
  ])("a pool whose type parser %s conforms", async ([, getTypeParser]) => {
    const store = postgresStore(openPool(url, { types: { getTypeParser } }), { schema: uniqueName() });
    for (const { run } of storeConformance(() => store)) await run();
  });

  test("a standby is named as the cause, and a pooler that sends it reads gives no stale state", async () => {
    const primary = await startPostgres();
    onTestFinished(primary.stop);
    const toPrimary = fromPg(openPool(primary.url));
    await postgresStore(toPrimary).writeState([{ key: "k", value: '"old"' }]);
    const standby = await startStandby(primary);
    onTestFinished(standby.stop);
    const standbyPool = openPool(standby.url);
    await standbyPool.query("SELECT pg_wal_replay_pause()");
    await postgresStore(toPrimary).writeState([{ key: "k", value: '"new"' }]);
    await expect(postgresStore(standbyPool).readState(["k"])).rejects.toThrow("standby");

    // As read-splitting poolers do, it sends a SELECT outside of a transaction to the standby.
    const splitting = {
      transaction: toPrimary.transaction,
      query: (text, ...rest) =>
        (text.startsWith("SELECT") ? fromPg(standbyPool) : toPrimary).query(text, ...rest),
    };
    expect(await postgresStore(splitting).readState(["k"])).toEqual(['"new"']);
    expect(await once(postgresStore(splitting), "k", () => 1)).toEqual({ ran: true, value: 1 });
  });

  test("connections that hang while opening do not fill the pool for good", async () => {
    const proxy = await startProxy(url);
    onTestFinished(proxy.close);
    const pool = openPool(proxy.url, { max: 1 });
    const lost = proxy.loseReplyTo("user", "mute");
    const { inbox } = inboxOn(pool, uniqueName(), { deadlineMs: 500 });
    expect(await deliver(inbox, { id: "e" })).toBe(503);
    await lost;
    await until(async () => expect(await deliver(inbox, { id: "e" })).toBe(200));
  });

  test("a pool can be ended while a lease is held", async () => {
    const pool = openPool(url);
    const store = postgresStore(pool, { schema: uniqueName() });
    const ending = once(store, "k", () => sleep(100).then(() => pool.end()), { leaseMs: 1000 });
    await expect(ending).rejects.toMatchObject({
      code: expect.stringMatching(/store_unavailable|lease_lost/),
    });
    expect(pool.ended).toBe(true);
  });
});
