import { once as eventOf } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { startProxy } from "../../../../test/support/proxy.mjs";
import { openPool, uniqueName } from "../../../../test/support/stores";
import { once } from "../../..";
import { postgresStore } from "..";
import { fromPg } from "./pg";

const url = inject("postgresUrl");

/** Each way to call `client.query`. All insert the row 1, and give its result. */
const FORMS = {
  "with parameters": (tx, into) => tx.query(`${into} ($1) RETURNING n`, [1]),
  "as an object": (tx, into) => tx.query({ text: `${into} ($1) RETURNING n`, values: [1] }),
  "with no parameters": (tx, into) => tx.query(`${into} (1) RETURNING n`),
  "with a name": (tx, into) =>
    tx.query({ name: uniqueName(), text: `${into} ($1) RETURNING n`, values: [1] }),
  "after a wait": (tx, into) => sleep(5).then(() => tx.query(`${into} ($1) RETURNING n`, [1])),
  "with a callback": (tx, into) =>
    new Promise((resolve, reject) =>
      tx.query(`${into} ($1) RETURNING n`, [1], (error, result) => (error ? reject(error) : resolve(result))),
    ),
  "as a stream": async (tx, into) =>
    (await eventOf(tx.query(new pg.Query(`${into} ($1) RETURNING n`, [1])), "end"))[0],
};

async function setUp(connectionString = url, poolOptions = {}) {
  const pool = openPool(connectionString, poolOptions);
  const table = uniqueName();
  await pool.query(`CREATE TABLE ${table} (n int)`);
  const store = postgresStore(pool, { schema: uniqueName() });
  return {
    pool,
    store,
    into: `INSERT INTO ${table} VALUES`,
    rows: async () => (await pool.query(`SELECT n FROM ${table}`)).rows.map(({ n }) => n),
    inTransaction: (run) => once(store, uniqueName(), ({ transaction }) => transaction(run)),
  };
}

describe.skipIf(!url)("a transaction on pg", () => {
  describe.each(Object.entries(FORMS))("whose first statement is sent %s", (_name, insert) => {
    test.for([{}, { pipeline: true }])("commits it or rolls it back (%o)", async (poolOptions) => {
      const { into, rows, inTransaction } = await setUp(url, poolOptions);
      const failing = inTransaction((tx) => insert(tx, into).then(() => Promise.reject(new Error("mine"))));
      await expect(failing).rejects.toThrow("mine");
      expect(await rows()).toEqual([]);
      const { value } = await inTransaction((tx) => insert(tx, into));
      expect(value).toMatchObject({ command: "INSERT", rowCount: 1, rows: [{ n: 1 }] });
      expect(await rows()).toEqual([1]);
    });

    test("is told when it comes after the callback's end", async () => {
      const { into, rows, inTransaction } = await setUp();
      const { value } = await inTransaction((tx) => ({ tx }));
      await expect(insert(value.tx, into)).rejects.toMatchObject({ code: "transaction_misused" });
      expect(await rows()).toEqual([]);
    });

    test("writes nothing if it could not begin", async () => {
      const { pool, into, rows } = await setUp();
      let outcomes = [];
      const transacting = fromPg(pool).transaction({
        opening: ["ROLLBACK", "SELECT 1/0"],
        signal: new AbortController().signal,
        assertOpen() {},
        async run(tx) {
          outcomes = await Promise.allSettled([insert(tx, into), insert(tx, into)]);
          return `${into} (2)`;
        },
      });
      await expect(transacting).rejects.toMatchObject({ code: "22012" });
      expect([outcomes.map(({ reason }) => reason.code), await rows()]).toEqual([["22012", "22012"], []]);
    });
  });

  test("runs statements that nobody awaits in order, and inside it", async () => {
    const { into, rows, inTransaction } = await setUp();
    const sendThree = (tx) => [1, 2, 3].map((n) => tx.query(`${into} ($1)`, [n]));
    const failing = inTransaction((tx) => {
      sendThree(tx);
      throw new Error("mine");
    });
    await expect(failing).rejects.toThrow("mine");
    await inTransaction((tx) => void sendThree(tx));
    expect(await rows()).toEqual([1, 2, 3]);
  });

  test("gives the first statement's own errors to the callback, and leaves the client usable", async () => {
    const { into, rows, inTransaction } = await setUp(url, { max: 2 });
    const circular = { self: {} };
    circular.self = circular;
    await expect(inTransaction((tx) => tx.query(`${into} ($1)`, ["x"]))).rejects.toMatchObject({
      code: "22P02",
    });
    await expect(inTransaction((tx) => tx.query(`${into} ($1)`, [circular]))).rejects.toThrow(/circular/);
    await inTransaction((tx) => tx.query(`${into} ($1)`, [1]));
    expect(await rows()).toEqual([1]);
  });

  test.for([
    ["one with parameters", (tx) => tx.query("SELECT $1::int", [1]), 2],
    ["one with none", (tx) => tx.query("SELECT 1"), 3],
    ["no statement", () => {}, 1],
  ])("with %s takes few round trips", async ([_name, run, expected]) => {
    const proxy = await startProxy(url);
    onTestFinished(proxy.close);
    const { pool, store } = await setUp(proxy.url);
    await store.claim([{ key: "k", token: "t", leaseMs: 60_000 }]);
    const before = proxy.roundTrips;
    await store.transaction({
      run,
      settlements: [{ key: "k", token: "t", to: "done", afterMs: 1 }],
      writes: [],
    });
    expect([proxy.roundTrips - before, pool.totalCount]).toEqual([expected, 1]);
  });
});
