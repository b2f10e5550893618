// Events into the application's own table, exactly once, on PostgreSQL: from a backlog, and from HTTP.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { toNodeHandler } from "@hooks/core/node";
import { PgBoss } from "pg-boss";
import {
  CREATE_EFFECTS,
  effectsOf,
  INSERT_EFFECTS,
  untilCommitted,
  writeInBatches,
} from "../../lib/effects.mjs";
import { deliveries, eventBody } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { bestOf, inTurn, median, peerRow, sized, timed } from "../../lib/measure.mjs";
import { sendTo, verifyThen } from "../../lib/peers.mjs";
import { withStore } from "../../lib/stores.mjs";

const BACKLOG = sized(40_000);
const WORKERS = [200, 1000].flatMap((batchSize) =>
  [2, 4].map((localConcurrency) => ({ batchSize, localConcurrency })),
);
const POOL_SIZES = [10, 32, 64];
const describe = ({ batchSize, localConcurrency }) => `${localConcurrency} × batches of ${batchSize}`;

// A side is a listener, a way to store a backlog, and a worker that calls `onHandled` with each batch's events.

async function ours({ store, pool }) {
  const inbox = await readyInbox(store);
  return {
    listener: toNodeHandler(inbox),
    fill: () => deliver(inbox, deliveries(BACKLOG), 1000).then(() => pool.query("ANALYZE hooks.claims")),
    work: (onHandled) => void inbox.work(writeInBatches(onHandled)),
    stop: () => inbox.close(),
  };
}

const pgBoss =
  (worker, max = 10) =>
  async ({ url, pool }) => {
    const boss = new PgBoss({
      connectionString: url,
      max,
      supervise: false,
      schedule: false,
      useListenNotify: worker.notify,
    });
    await boss.on("error", assert.ifError).start();
    await boss.createQueue("events", { notify: worker.notify === true });
    await Promise.all(Array.from({ length: max }, () => boss.getDb().executeSql("SELECT")));
    const { notify: _, ...batching } = worker;
    const settings = {
      ...batching,
      transactional: true,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5,
    };
    return {
      listener: verifyThen(sendTo(boss)),
      scheme: "stripe",
      async fill() {
        await boss.insert(
          "events",
          Array.from({ length: BACKLOG }, (_, index) => ({ data: JSON.parse(eventBody(index)) })),
        );
        await pool.query("ANALYZE pgboss.job");
      },
      work: (onHandled) =>
        boss.work("events", settings, async (jobs, tx) => {
          const events = jobs.map(({ data }) => data);
          await tx.executeSql(INSERT_EFFECTS, effectsOf(events));
          onHandled(events);
        }),
      stop: () => boss.stop(),
    };
  };

function withSide(open, measure, roundTripMs = 0) {
  return withStore(
    "PostgreSQL",
    async (db) => {
      await db.value(CREATE_EFFECTS);
      const side = await open(db);
      if (open === ours) await db.warm();
      const result = await measure(side, db);
      await side.stop();
      return result;
    },
    { roundTripMs },
  );
}

async function backlog(side, db) {
  await side.fill();
  let handled = 0;
  return timed(BACKLOG, async () => {
    await side.work((events) => {
      handled += events.length;
    });
    await untilCommitted(db, BACKLOG, () => handled);
  });
}

/** From the first request until the last row is committed. */
async function fromHttp({ listener, scheme, work }, db) {
  let [handled, startedAt] = [0, undefined];
  await work((events) => {
    handled += events.length;
  });
  function timedListener(request, response) {
    startedAt ??= performance.now();
    listener(request, response);
  }
  const { answered } = await load(timedListener, {
    connections: 64,
    scheme,
    ms: sized(4000),
    count: sized(150_000),
  });
  await untilCommitted(db, answered, () => handled);
  return ((performance.now() - startedAt) * 1000) / answered;
}

/** One connection that pauses between deliveries. Requests come one at a time, so the nth is event n. */
async function atLightLoad({ listener, scheme, work }, db) {
  const count = sized(150);
  const [arrivals, latencies] = [[], []];
  await work((events) => {
    for (const { data } of events)
      latencies.push((performance.now() - arrivals[Number(data.subject.slice(2))]) * 1000);
  });
  await sleep(100);
  const timedListener = (request, response) =>
    arrivals.push(performance.now()) && listener(request, response);
  await load(timedListener, { connections: 1, pauseMs: 20, scheme, count });
  await untilCommitted(db, count, () => latencies.length);
  return { median: median(latencies), p99: latencies.sort((a, b) => a - b)[Math.floor(count * 0.99)] };
}

async function backlogRow(label, roundTripMs) {
  const best = await bestOf(WORKERS, (worker) => withSide(pgBoss(worker), backlog, roundTripMs));
  const sides = {
    ours: () => withSide(ours, backlog, roundTripMs),
    theirs: () => withSide(pgBoss(best), backlog, roundTripMs),
  };
  const row = peerRow({
    label,
    peer: `pg-boss, \`transactional\`, ${describe(best)}`,
    ...(await inTurn(label, sides, ["ours"])),
    atLeast: 2,
    settings: `Exactly once: both sides insert two columns per event with one \`unnest\` statement a batch. Ours is \`inBatches\` with default settings. pg-boss has \`burstWhenBatchFull\`, its shortest polling interval, no supervision, and the fastest of ${WORKERS.map(describe).join(", ")}. A backlog is ${BACKLOG.toLocaleString("en-US")} events, timed from the start of the worker.`,
  });
  return [row, best];
}

export default async function () {
  const [near, worker] = await backlogRow("A backlog into your table, exactly once", 0);
  const [far] = await backlogRow("A backlog into your table, across 2 ms", 2);
  const peer = "Stripe's verifier, pg-boss `send`, and its `transactional` worker";
  const poolSize = await bestOf(POOL_SIZES, (size) => withSide(pgBoss(worker, size), fromHttp));
  const sidesFor = (measure, theirs) => ({
    ours: () => withSide(ours, measure),
    theirs: () => withSide(theirs, measure),
  });
  const whole = peerRow({
    label: "From the HTTP delivery to the committed row, 64 connections",
    peer,
    ...(await inTurn("from HTTP", sidesFor(fromHttp, pgBoss(worker, poolSize)), ["ours"])),
    atLeast: 6,
    settings: `From HTTP: listener and worker share a process, and the time runs from the first request to the last commit. pg-boss has a pool of ${poolSize} (the fastest of ${POOL_SIZES.join(", ")}), and ours the default of 10.`,
  });
  const light = await inTurn("light load", sidesFor(atLightLoad, pgBoss({ ...worker, notify: true })), []);
  const latencies = ["median", "p99"].map((field) =>
    peerRow({
      label: `From delivery to commit at 45 events a second, ${field}`,
      peer,
      ours: light.ours.map((round) => round[field]),
      theirs: light.theirs.map((round) => round[field]),
      unit: "ms",
      settings:
        "Light load: pg-boss has `useListenNotify` on. Its time ends when its handler returns, before its commit; ours ends after the commit. A worker of ours in another process would add up to `pollMs`.",
    }),
  );
  return [whole, near, far, ...latencies];
}
