// A modest, steady load on both SQL stores under a short retention. Nothing is imported after the start.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createMirror, permanent } from "@hooks/core";
import { delivery } from "../../lib/events.mjs";
import { deliver, readyInbox, webhooks } from "../../lib/inbox.mjs";
import { heldMegabytes, levelRow, number, options } from "../../lib/measure.mjs";
import { profiled } from "../../lib/profile.mjs";
import { applyTo, COPY_TABLE, SOURCES } from "../../lib/sources.mjs";
import { open, SQL_STORES } from "../../lib/stores.mjs";

const [TICK_MS, EVENTS_PER_TICK, SUBJECTS, ROWS] = [100, 5, 50, 500];
const TICKS = (options.minutes * 60_000) / TICK_MS;
const RETENTION_MS = Math.min(60_000, options.minutes * 6000);
const TABLES = {
  SQLite: {
    rows: "SELECT (SELECT count(*) FROM hooks_claims) + (SELECT count(*) FROM hooks_state)",
    bytes: "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
  },
  PostgreSQL: {
    rows: "SELECT (SELECT count(*) FROM hooks.claims) + (SELECT count(*) FROM hooks.state)",
    bytes: "SELECT pg_total_relation_size('hooks.claims') + pg_total_relation_size('hooks.state')",
  },
};

/** One event in 20 fails once, and one in 500 is a dead letter, which an operator then discards. */
const fateOf = ({ id }) => Number.parseInt(id.slice(-6), 16) % 500;
class Planned extends Error {}

async function start(kind, signal) {
  const db = await open(kind);
  const unplanned = [];
  const onError = (error) =>
    error instanceof Planned || error.code === "dead_letter" || unplanned.push(error);
  await db.value(COPY_TABLE);
  await db.value("CREATE TABLE totals (subject text PRIMARY KEY, total int NOT NULL)");
  const count =
    "INSERT INTO totals VALUES ($1, 1) ON CONFLICT (subject) DO UPDATE SET total = totals.total + 1";
  const inbox = await readyInbox(db.store, {
    webhooks: { ...webhooks, retryPolicy: { ...webhooks.retryPolicy, windowMs: RETENTION_MS } },
    retentionMs: RETENTION_MS,
    key: (event) => event.data.subject,
    onError,
  });
  function handler(event, { attempt, transaction }) {
    if (fateOf(event) === 0) throw permanent(new Planned());
    if (fateOf(event) <= 25 && attempt === 1) throw new Planned();
    return transaction((tx) => db.run(tx, count, [event.data.subject]));
  }
  const { simulator, source, edit } = SOURCES.Bottari(ROWS);
  const schedule = {
    intervalMs: RETENTION_MS / 4,
    compareIntervalMs: RETENTION_MS,
    now: simulator.clock.now,
  };
  const mirror = createMirror({
    source,
    store: db.store,
    name: "soak",
    apply: applyTo(db),
    onError,
    ...schedule,
  });
  await mirror.sync();
  const running = [inbox.work(handler, { signal }), mirror.run({ signal })];
  let sent = 0;
  let discarded = 0;

  async function discardDead() {
    for await (const dead of inbox.list()) if (await inbox.discard(dead)) discarded++;
  }

  return {
    async tick(tick) {
      simulator.clock.advance(TICK_MS);
      const indexes = Array.from({ length: EVENTS_PER_TICK }, () => sent++);
      if (tick % 2) indexes.push(Math.max(0, sent - 20));
      await deliver(
        inbox,
        indexes.map((index) => delivery(index, { subject: index % SUBJECTS })),
      );
      if (tick % 10 === 0) await mirror.notify(edit((tick / 10) % ROWS, `Edit ${tick}`));
      if (tick % 100 === 0) await discardDead();
    },
    sample: async () => ({
      [`${kind} rows|rows`]: await db.value(TABLES[kind].rows),
      [`${kind} size|MB`]: (await db.value(TABLES[kind].bytes)) / 1e6,
    }),
    /** Every event took effect once or was a dead letter, and the copy equals its source. */
    async check() {
      await Promise.all(running);
      for (const giveUpAt = Date.now() + 60_000; (await inbox.status()).pending > 0; await sleep(250)) {
        assert.ok(Date.now() < giveUpAt, "Events are still pending.");
        await inbox.drain(handler);
      }
      await discardDead();
      assert.equal((await db.value("SELECT sum(total) FROM totals")) + discarded, sent);
      await mirror.sync();
      for (const { id, properties } of simulator.rows()) {
        const like = `%"${properties.Name.title[0].plain_text}"%`;
        assert.equal(
          await db.value(`SELECT count(*) FROM copy WHERE id = '${id}' AND body LIKE '${like}'`),
          1,
        );
      }
      await db.close();
      return unplanned;
    },
  };
}

async function soak() {
  const stop = new AbortController();
  const loads = await Promise.all(SQL_STORES.map((kind) => start(kind, stop.signal)));
  const samples = [];
  const [startedAt, cpuBefore] = [performance.now(), process.cpuUsage()];
  for (let tick = 1; tick <= TICKS; tick++) {
    await sleep(Math.max(0, startedAt + tick * TICK_MS - performance.now()));
    await Promise.all(loads.map((each) => each.tick(tick)));
    if (tick % (TICKS / 60) !== 0) continue;
    const sample = { "Heap and buffers after a collection|MB": heldMegabytes() };
    samples.push(Object.assign(sample, ...(await Promise.all(loads.map((each) => each.sample())))));
    if (samples.length % 6 === 0) {
      console.log(
        Object.entries(sample)
          .map(([name, value]) => name.replace("|", `: ${number(value)} `))
          .join(", "),
      );
    }
  }
  const { user, system } = process.cpuUsage(cpuBefore);
  const cpuPercent = (user + system) / 10 / (performance.now() - startedAt);
  stop.abort();
  const errors = (await Promise.all(loads.map((each) => each.check()))).flat();
  for (const error of errors.slice(0, 5)) console.error(error);
  const settings = `On each store: ${number(TICKS * EVENTS_PER_TICK)} events, with ids kept for ${RETENTION_MS / 1000} seconds. Node used ${number(cpuPercent)}% of a core.`;
  return [
    ...Object.keys(samples[0]).map((name) =>
      levelRow(
        ...name.split("|"),
        samples.map((sample) => sample[name]),
      ),
    ),
    {
      label: "Unplanned errors",
      per: "count",
      second: `${errors.length}`,
      target: "0",
      met: errors.length === 0,
      settings,
    },
  ];
}

export default () => (options.profile ? profiled("soak", soak) : soak());
