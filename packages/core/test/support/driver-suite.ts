// What every PostgreSQL client must do in production, beyond the conformance suite.
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, createReceiver, once } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { expect, onTestFinished, test, vi } from "vitest";
import { openPool } from "./drivers";
import { deliver, errorLog, gate, startWorker, until, webhooks } from "./provider";
import { startProxy } from "./proxy.mjs";
import { uniqueName } from "./stores";

const range = (length) => Array.from({ length }, (_, n) => n);

/** Declares the tests for one entry in the form of `DRIVERS`. */
export function driverSuite(url, driver) {
  const { connect, extraRoundTrips = 2, hidesConnections, hidesLosses, hidesStatements, neverIdles } = driver;
  const execute = async (tx, text) => driver.execute(tx, text);

  async function setUp({ poolSize = 10, roundTripMs = 0, ...storeOptions } = {}) {
    const schema = uniqueName();
    const admin = openPool(url);
    await admin.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (id text)`);
    const proxy = await startProxy(url, { roundTripMs });
    onTestFinished(proxy.close);
    const { client, query } = connect(proxy.url, poolSize);
    const store = postgresStore(client, { schema, ...storeOptions });
    const log = errorLog();
    return {
      schema,
      admin,
      proxy,
      query,
      store,
      log,
      inboxWith: (options = {}) =>
        createInbox({ webhooks: webhooks(), store, onError: log.onError, backoffMs: () => 0, ...options }),
      insert: (tx, id = "e") => execute(tx, `INSERT INTO ${schema}.effects VALUES ('${id}')`),
      rows: async () => (await admin.query(`SELECT FROM ${schema}.effects`)).rowCount,
    };
  }

  test("a branch that goes on after its sibling threw writes nothing", async () => {
    const { inboxWith, insert, rows } = await setUp();
    const inbox = inboxWith();
    await deliver(inbox, { id: "e" });
    const branches = [];
    await inbox.drain((_, { transaction, attempt }) =>
      transaction((tx) => {
        // Each attempt fails a little later, so that the write meets every stage of the rollback.
        const failure = attempt < 8 && sleep(attempt - 1).then(() => Promise.reject(new Error("flaky")));
        branches.push(execute(tx, "SELECT pg_sleep(0.003)").then(() => insert(tx)));
        return Promise.all([branches.at(-1), failure]);
      }),
    );
    await Promise.allSettled(branches);
    expect(await rows()).toBe(1);
  });

  test("statements that wait behind one that fails write nothing", async () => {
    const { store, insert, rows } = await setUp();
    let statements = [];
    function sendAll(tx) {
      statements = [execute(tx, "SELECT 1 / 0"), ...range(5).map(() => insert(tx))];
      return Promise.all(statements);
    }
    await expect(once(store, "k", ({ transaction }) => transaction(sendAll))).rejects.toThrow();
    await Promise.allSettled(statements);
    expect(await rows()).toBe(0);
  });

  test("a deferred trigger's error is the handler's, and what it quotes stays out of the default log", async () => {
    const { admin, schema, store, insert, log } = await setUp();
    await admin.query(`CREATE FUNCTION ${schema}.refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'refused %', NEW.id; END $$;
      CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON ${schema}.effects INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION ${schema}.refuse()`);
    const handler = (_, { transaction }) => transaction((tx) => insert(tx, "private-marker"));
    const logged = vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => logged.mockRestore());
    for (const onError of [undefined, log.onError]) {
      expect(
        await deliver(createReceiver({ webhooks: webhooks(), store, handler, onError }), { id: "e" }),
      ).toBe(500);
    }
    expect(log.entries).toMatchObject([
      { kind: "handler", error: { message: expect.stringContaining("refused private-marker") } },
    ]);
    expect(logged).toHaveBeenCalledOnce();
    expect(logged.mock.calls.join()).not.toContain("private-marker");
  });

  test("a callback cannot commit without the completion", async () => {
    const { store, insert, rows } = await setUp();
    const commit = (tx) => insert(tx).then(() => execute(tx, "COMMIT"));
    await expect(once(store, "k", ({ transaction }) => transaction(commit))).rejects.toThrow();
    expect([await rows(), await once(store, "k", () => {})]).toMatchObject([0, { ran: true }]);
  });

  test
    .skipIf(hidesStatements)
    .for(["ROLLBACK", " abort; ", "COMMIT", "end transaction", "/* a */ ROLLBACK -- b"])(
    "a callback that goes on after its own %j writes nothing",
    async (ending) => {
      const { store, insert, rows } = await setUp();
      const goOn = (tx) =>
        execute(tx, ending)
          .catch(() => {})
          .then(() => insert(tx).catch(() => {}));
      await expect(once(store, "k", ({ transaction }) => transaction(goOn))).rejects.toThrow("never commit");
      expect([await rows(), await once(store, "k", () => {})]).toMatchObject([0, { ran: true }]);
    },
  );

  test("a callback may roll back to a savepoint", async () => {
    const { store, insert, rows } = await setUp();
    await once(store, "k", ({ transaction }) =>
      transaction(async (tx) => {
        await execute(tx, "SAVEPOINT mine");
        await insert(tx);
        await execute(tx, "ROLLBACK TO mine");
        await insert(tx, "; commit");
      }),
    );
    expect(await rows()).toBe(1);
  });

  test("a list of queries that the callback returns is run, also where queries are lazy", async () => {
    const { store, schema, rows } = await setUp();
    const insertOne = `INSERT INTO ${schema}.effects VALUES ('e')`;
    await once(store, "k", ({ transaction }) =>
      transaction((tx) => range(3).map(() => driver.execute(tx, insertOne))),
    );
    expect(await rows()).toBe(3);
  });

  test("a callback that leaves another role set is told so, and one that sets it back commits", async () => {
    const { store, admin, insert, rows } = await setUp();
    const other = uniqueName();
    await admin.query(`CREATE ROLE ${other}`);
    const asOther = (...more) =>
      once(store, "k", ({ transaction }) =>
        transaction(async (tx) => {
          await insert(tx);
          for (const statement of [`SET LOCAL ROLE ${other}`, ...more]) await execute(tx, statement);
        }),
      );
    await expect(asOther()).rejects.toThrow("SET LOCAL ROLE NONE");
    await asOther("SET LOCAL ROLE NONE");
    expect(await rows()).toBe(1);
  });

  test.skipIf(hidesConnections)("callbacks that also read through the pool do not fill it", async () => {
    const { inboxWith, query, log } = await setUp({ poolSize: 4 });
    const inbox = inboxWith();
    for (const n of range(6)) await deliver(inbox, { id: `e${n}` });
    const { handled } = await inbox.drain((_, { transaction }) =>
      transaction(() => sleep(100).then(() => query("SELECT 1"))),
    );
    expect([handled, log.codes()]).toEqual([6, []]);
  });

  test.runIf(neverIdles)("a callback that waits past `idleTimeoutMs` keeps its connection", async () => {
    const { store, insert, rows } = await setUp({ idleTimeoutMs: 1000 });
    await once(store, "k", ({ transaction }) => transaction((tx) => sleep(2500).then(() => insert(tx))));
    expect(await rows()).toBe(1);
  });

  test.skipIf(neverIdles)(
    "a callback that idles too long is told of `idleTimeoutMs`, and the process lives",
    async () => {
      const { store } = await setUp({ idleTimeoutMs: 100 });
      await expect(once(store, "k", ({ transaction }) => transaction(() => gate().opened))).rejects.toThrow(
        "idleTimeoutMs",
      );
    },
  );

  test.skipIf(hidesLosses)("a callback that outlives its connection completes nothing", async () => {
    const { store, admin, schema, insert, rows } = await setUp({ poolSize: 1 });
    const claims = ["lost", "next"].map((key) => ({ key, token: "t", leaseMs: 60_000 }));
    await store.claim(claims);
    const transact = (key, run) =>
      store.transaction({ run, settlements: [{ key, token: "t", to: "done", afterMs: 60_000 }], writes: [] });
    const late = gate();
    const losing = transact("lost", async (tx) => {
      await insert(tx, "lost");
      await admin.query(
        `SELECT pg_terminate_backend(pid) FROM pg_locks WHERE relation = '${schema}.effects'::regclass`,
      );
      await late.opened;
    });
    await expect(losing).rejects.toMatchObject({ code: "store_unavailable", details: { rolledBack: true } });
    await transact("next", async (tx) => {
      await insert(tx, "next");
      late.open();
      await sleep(50);
    });
    const again = await store.claim(claims.map((claim) => ({ ...claim, token: "other" })));
    expect([again, await rows()]).toEqual([["busy", "done"], 1]);
  });

  test(`a transaction takes at most ${extraRoundTrips} round trips beyond the callback's own`, async () => {
    const { store, proxy, insert } = await setUp({ poolSize: 1, roundTripMs: 40 });
    await store.claim([{ key: "k", token: "t", leaseMs: 60_000 }]);
    const before = proxy.roundTrips;
    const settlements = [{ key: "k", token: "t", to: "done", afterMs: 1 }];
    await store.transaction({ run: insert, settlements, writes: [] });
    expect(proxy.roundTrips - before - 1).toBeLessThanOrEqual(extraRoundTrips);
  });

  test.for(["a completion", "a transaction"])("%s whose reply is lost has succeeded", async (what) => {
    const { store, proxy, insert, rows } = await setUp();
    await once(store, "first", () => {});
    const isPlain = what === "a completion";
    const lost = proxy.loseReplyTo(isPlain ? '{"done"}' : /\bcommit\b/i);
    const result = await once(store, "k", ({ transaction }) =>
      isPlain ? 7 : transaction((tx) => insert(tx).then(() => 7)),
    );
    await lost;
    expect([result, await rows()]).toEqual([{ ran: true, value: 7 }, isPlain ? 0 : 1]);
  });

  test.skipIf(hidesConnections)(
    "leases and acknowledgements survive handlers that fill the pool",
    async () => {
      const { inboxWith, query, admin, schema, log } = await setUp({ poolSize: 4 });
      const inbox = inboxWith({ leaseMs: 1500 });
      const blocker = await admin.connect();
      await blocker.query(`BEGIN; LOCK ${schema}.effects`);
      for (const n of range(4)) await deliver(inbox, { id: `e${n}` });
      const attempts = [];
      startWorker(
        inbox,
        (_, { attempt }) => attempts.push(attempt) && query(`SELECT FROM ${schema}.effects`),
      );
      try {
        await until(() => expect(attempts).toHaveLength(4));
        const lapsed = `SELECT FROM ${schema}.claims WHERE status = 'running' AND due_at < now()`;
        await sleep(2000);
        expect([(await admin.query(lapsed)).rowCount, await deliver(inbox, { id: "late" })]).toEqual([
          0, 200,
        ]);
      } finally {
        blocker.release(true);
      }
      await until(() => expect(attempts).toEqual([1, 1, 1, 1, 1]));
      expect(log.codes()).toEqual([]);
    },
  );

  test.skipIf(hidesConnections)(
    "work goes on after every connection turns half-open inside a transaction",
    async () => {
      const { inboxWith, proxy, insert, rows } = await setUp({ poolSize: 4, idleTimeoutMs: 1000 });
      const inbox = inboxWith({ leaseMs: 8000 });
      for (const n of range(6)) await deliver(inbox, { id: `e${n}` });
      const silenced = gate();
      let inside = 0;
      startWorker(inbox, ({ id }, { transaction }) =>
        transaction(async (tx) => {
          if (++inside === 3) silenced.open(proxy.halfOpen());
          await silenced.opened;
          await insert(tx, id);
        }),
      );
      await until(async () => expect(await rows()).toBe(6)).finally(proxy.cut);
    },
  );

  test.runIf(driver.insertWithParameter)(
    "a connection that goes silent within a statement frees its locks",
    async () => {
      const { store, admin, schema, proxy, insert } = await setUp({ idleTimeoutMs: 500 });
      proxy.loseReplyTo("VALUES ($1)", "mute");
      const stuck = (tx) =>
        insert(tx).then(() => driver.insertWithParameter(tx, `INSERT INTO ${schema}.effects VALUES ($1)`));
      await expect(once(store, "k", ({ transaction }) => transaction(stuck))).rejects.toThrow(
        "connection was lost",
      );
      await admin.query(`BEGIN; LOCK ${schema}.effects NOWAIT; COMMIT`).finally(proxy.cut);
    },
  );

  test.runIf(hidesConnections)(
    "when handlers fill the pool, their signals abort before the leases lapse",
    async () => {
      const { inboxWith, query, admin, schema } = await setUp({ poolSize: 3 });
      const inbox = inboxWith({ leaseMs: 1500 });
      const blocker = await admin.connect();
      await blocker.query(`BEGIN; LOCK ${schema}.effects`);
      for (const n of range(3)) await deliver(inbox, { id: `e${n}` });
      const signals = [];
      startWorker(inbox, (_, { signal }) => signals.push(signal) && query(`SELECT FROM ${schema}.effects`));
      try {
        const lapsed = `SELECT FROM ${schema}.claims WHERE status = 'running' AND due_at < now()`;
        await until(async () => expect((await admin.query(lapsed)).rowCount).toBeGreaterThan(0));
        expect(signals.map(({ aborted }) => aborted)).toEqual([true, true, true]);
      } finally {
        blocker.release(true);
      }
    },
  );
}
