import type pg from "pg";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { deliver, errorLog, gate, startWorker, until, webhooks } from "../../../test/support/provider";
import { startPostgres } from "../../../test/support/servers.mjs";
import { openPool, uniqueName } from "../../../test/support/stores";
import { createInbox, once } from "../..";
import { postgresSchemaSql, postgresStore } from ".";

const url = inject("postgresUrl");

function setUp(poolOptions = {}, storeOptions = {}) {
  const schema = uniqueName();
  const pool = openPool(url, poolOptions);
  const store = postgresStore(pool, { schema, ...storeOptions });
  const log = errorLog();
  return {
    schema,
    pool,
    store,
    log,
    inbox: createInbox({ webhooks: webhooks(), store, onError: log.onError }),
  };
}

describe.skipIf(!url)("postgresStore", () => {
  test("does no I/O until first use", () => {
    expect(setUp().pool.totalCount).toBe(0);
  });

  test("users' transactions leave a connection for acknowledgements", async () => {
    const { inbox } = setUp({ max: 3 });
    const release = gate();
    let open = 0;
    for (const id of ["a", "b", "c", "d", "e"]) await deliver(inbox, { id });
    startWorker(inbox, (_, { transaction }) => transaction(() => ++open && release.opened));
    await until(() => expect(open).toBe(2));
    expect([await deliver(inbox, { id: "f" }), open]).toEqual([200, 2]);
    release.open();
    await until(() => expect(open).toBe(6));
  });

  test("a frozen worker's lock on an event holds up neither its duplicate nor other work", async () => {
    const { inbox, schema, pool, store } = setUp();
    await deliver(inbox, { id: "locked" });
    await store.claim([{ key: "lapsed", token: "t", leaseMs: 1 }]);
    const frozen = await pool.connect();
    await frozen.query(`BEGIN; UPDATE ${schema}.claims SET status = 'done'`);
    try {
      expect(await Promise.all(["locked", "new"].map((id) => deliver(inbox, { id })))).toEqual([200, 200]);
      expect(await store.claim([{ key: "lapsed", token: "u", leaseMs: 1 }])).toEqual(["busy"]);
      expect(await inbox.drain(() => {})).toMatchObject({ handled: 1 });
    } finally {
      frozen.release(true);
    }
  });

  test("the server ends an idle transaction, and one that waits for a lock", async () => {
    const { store, pool, schema } = setUp({ max: 3 }, { idleTimeoutMs: 200, lockTimeoutMs: 100 });
    const idle = once(store, "idle", ({ transaction }) => transaction(() => new Promise(() => {})));
    await expect(idle).rejects.toMatchObject({
      code: "store_unavailable",
      message: expect.stringContaining("idle"),
    });
    const holder = await pool.connect();
    await holder.query(`BEGIN; LOCK ${schema}.state`);
    const blocked = once(store, "blocked", ({ transaction }) =>
      transaction((tx) => tx.query(`SELECT FROM ${schema}.state`)),
    );
    await expect(blocked.finally(() => holder.release(true))).rejects.toMatchObject({ code: "55P03" });
    expect((await pool.query("SHOW lock_timeout")).rows).toEqual([{ lock_timeout: "0" }]);
  });

  test("a timed-out transaction is cut off, and cannot write later", async () => {
    const { store } = setUp();
    let handle: pg.PoolClient;
    const hang = ({ transaction }) => transaction((tx) => new Promise(() => (handle = tx)));
    await expect(once(store, "k", hang, { handlerTimeoutMs: 1000 })).rejects.toMatchObject({
      code: "handler_timeout",
    });
    await expect(handle.query("SELECT 1")).rejects.toThrow();
  });

  test.each([
    ["rolls back", (tx) => tx.query("ROLLBACK"), "transaction_misused"],
    ["rolls back among other statements", (tx) => tx.query("ROLLBACK; SELECT 1"), "transaction_misused"],
    ["swallows a failed statement", (tx) => tx.query("SELECT 1/0").catch(() => {}), "transaction_misused"],
  ])("a callback that %s completes nothing", async (_name, run, code) => {
    const { store } = setUp();
    await expect(once(store, "k", ({ transaction }) => transaction(run))).rejects.toMatchObject({ code });
    expect(await once(store, "k", () => {})).toMatchObject({ ran: true });
  });

  test("a callback that commits by itself, as an ORM's own transaction does, writes nothing", async () => {
    const { store, pool, schema } = setUp();
    const own = (tx) => tx.query(`BEGIN; INSERT INTO ${schema}.state VALUES ('mine', '1'); COMMIT; SELECT 1`);
    await expect(once(store, "k", ({ transaction }) => transaction(own))).rejects.toThrow("tried to commit");
    expect((await pool.query(`SELECT FROM ${schema}.state`)).rowCount).toBe(0);
  });

  test("the pool's own settings are left alone", async () => {
    const { pool, store } = setUp();
    const before = { ...pool.options };
    await once(store, "k", ({ transaction }) => transaction(() => {}));
    expect({ ...pool.options }).toEqual(before);
    expect([pool.options.connectionTimeoutMillis, pool.idleCount]).toEqual([undefined, pool.totalCount]);
  });

  test("a role that may not create tables is told so, and works once the exported SQL has run", async () => {
    const [schema, role] = [uniqueName(), uniqueName()];
    const admin = openPool(url);
    await admin.query(`CREATE ROLE ${role} LOGIN`);
    const store = postgresStore(openPool(url.replace("postgres@", `${role}@`)), { schema });
    await expect(once(store, "k", () => {})).rejects.toThrow(`postgresSchemaSql("${schema}")`);
    for (const _twice of [1, 2]) await admin.query(postgresSchemaSql(schema));
    await admin.query(`GRANT USAGE ON SCHEMA ${schema} TO ${role};
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${schema} TO ${role}`);
    expect(await once(store, "k", ({ transaction }) => transaction(() => 1))).toEqual({
      ran: true,
      value: 1,
    });
  });

  test("a newer schema is refused", async () => {
    const { schema, pool, store } = setUp();
    await pool.query(`${postgresSchemaSql(schema)} UPDATE ${schema}.format SET version = 3`);
    await expect(once(store, "k", () => {})).rejects.toMatchObject({ code: "store_version" });
  });

  test("while the server is down the answer is 503, and afterwards all recovers with no restart", async () => {
    const server = await startPostgres();
    onTestFinished(server.stop);
    const log = errorLog();
    const inbox = createInbox({
      webhooks: webhooks(),
      store: postgresStore(openPool(server.url)),
      onError: log.onError,
    });
    const seen = new Set();
    await deliver(inbox, { id: "before" });
    await server.crash();
    startWorker(inbox, ({ id }) => seen.add(id));
    expect(await deliver(inbox, { id: "during" })).toBe(503);
    await server.start();
    expect(await deliver(inbox, { id: "during" })).toBe(200);
    await until(() => expect([...seen].sort()).toEqual(["before", "during"]));
    expect(new Set(log.codes())).toEqual(new Set(["store_unavailable"]));
  });
});

test("an unsafe schema name is refused", () => {
  expect(() => postgresSchemaSql('x"; DROP TABLE users; --')).toThrow("`schema`");
});
