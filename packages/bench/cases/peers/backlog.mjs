// Working off a backlog on PostgreSQL with an empty handler, until every completion is stored.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { PgBoss } from "pg-boss";
import { deliveries, eventBody } from "../../lib/events.mjs";
import { deliver, readyInbox, workOff } from "../../lib/inbox.mjs";
import { bestOf, inTurn, peerRow, sized, timed } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

const [SHORT, LONG] = [sized(4000), sized(30_000)];
const BOSS_WORKERS = [1, 2, 4, 10];
/** From the performance page of graphile-worker's documentation. */
const BATCHING = {
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};
const events = (count) => Array.from({ length: count }, (_, index) => JSON.parse(eventBody(index)));

const ours = (count, concurrency) =>
  withStore("PostgreSQL", async ({ store, pool, warm }) => {
    const inbox = await readyInbox(store);
    await deliver(inbox, deliveries(count), 1000);
    await pool.query("ANALYZE hooks.claims");
    await warm();
    return workOff(inbox, count, { concurrency, fromFirstHandler: true });
  });

/** `start` gets the function that its handler must call with the number of jobs handled. */
async function peerCost({ pool, value, warm }, count, table, isOpen, start) {
  await pool.query(`ANALYZE ${table}`);
  await warm();
  const allRan = Promise.withResolvers();
  let runs = 0;
  const cost = await timed(count, async (restart) => {
    await start((jobs) => {
      if (runs === 0) restart();
      runs += jobs;
      if (runs >= count) allRan.resolve();
    });
    await allRan.promise;
    while ((await value(`SELECT count(*) FROM (SELECT FROM ${table} WHERE ${isOpen} LIMIT 1) open`)) > 0)
      await sleep(1);
  });
  assert.equal(runs, count);
  return cost;
}

const graphile = (count, worker) =>
  withStore(
    "PostgreSQL",
    async (db) => {
      db.pool.on("error", assert.ifError).on("connect", (client) => client.on("error", assert.ifError));
      const shared = { pgPool: db.pool, logger: new Logger(() => () => {}), preset: { worker } };
      const utils = await makeWorkerUtils(shared);
      await utils.migrate();
      await utils.addJobs(events(count).map((payload) => ({ identifier: "event", payload })));
      await utils.release();
      let runner;
      const cost = await peerCost(db, count, "graphile_worker._private_jobs", "true", async (ran) => {
        runner = await run({
          ...shared,
          noHandleSignals: true,
          crontab: "",
          taskList: { event: () => ran(1) },
        });
      });
      await runner.stop();
      return cost;
    },
    { poolSize: worker.maxPoolSize },
  );

const pgBoss = (localConcurrency) =>
  withStore("PostgreSQL", async (db) => {
    const executeSql = (text, values) => db.pool.query(text, values);
    const boss = await new PgBoss({ db: { executeSql }, supervise: false, schedule: false }).start();
    await boss.createQueue("events");
    await boss.insert(
      "events",
      events(LONG).map((data) => ({ data })),
    );
    const settings = {
      batchSize: 200,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5,
      localConcurrency,
    };
    const cost = await peerCost(db, LONG, "pgboss.job", "state < 'completed'", (ran) =>
      boss.work("events", settings, async (jobs) => ran(jobs.length)),
    );
    await boss.stop();
    return cost;
  });

export default async function () {
  const workers = await bestOf(BOSS_WORKERS, pgBoss);
  const comparisons = [
    {
      peer: "graphile-worker's defaults, concurrency 1 on each side",
      sides: { ours: () => ours(SHORT, 1), theirs: () => graphile(SHORT, {}) },
      atLeast: 5,
    },
    {
      peer: "graphile-worker unbatched, concurrency 10 on each side",
      sides: {
        ours: () => ours(SHORT),
        theirs: () => graphile(SHORT, { concurrentJobs: 10, maxPoolSize: 11 }),
      },
      atLeast: 5,
      settings: `graphile-worker unbatched: ${SHORT.toLocaleString("en-US")} jobs, logging off. Its default concurrency is 1 and ours is 10, so both are shown.`,
    },
    {
      peer: "graphile-worker batching, concurrency 24 on each side",
      sides: { ours: () => ours(LONG, 24), theirs: () => graphile(LONG, BATCHING) },
      atLeast: 1,
      settings: `graphile-worker batching: ${LONG.toLocaleString("en-US")} jobs, logging off, and the settings of its performance page, \`${JSON.stringify(BATCHING)}\`.`,
    },
    {
      peer: `pg-boss, ${workers} × batches of 200; ours at concurrency 10`,
      sides: { ours: () => ours(LONG), theirs: () => pgBoss(workers) },
      atLeast: 1,
      settings: `pg-boss \`work\`: ${LONG.toLocaleString("en-US")} jobs, \`burstWhenBatchFull\`, the shortest polling interval, and \`localConcurrency\` ${workers} (the fastest of ${BOSS_WORKERS.join(", ")}).`,
    },
  ];
  const rows = [];
  for (const { sides, ...row } of comparisons) {
    const samples = await inTurn(`backlog ${rows.length + 1}`, sides);
    rows.push(peerRow({ label: "Working off a backlog, empty handler", ...row, ...samples }));
  }
  return rows;
}
