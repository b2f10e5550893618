// More deliveries than the inbox will hold, while its table is locked.
import assert from "node:assert/strict";
import { toNodeHandler } from "@hooks/core/node";
import pg from "pg";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { heldMegabytes, levelRow, number, options } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

const CONNECTIONS = 3000;

export default () =>
  withStore("PostgreSQL", async ({ store, url }) => {
    const codes = new Set();
    const inbox = await readyInbox(store, { onError: (error) => codes.add(error.code) });
    const blocker = new pg.Client(url);
    await blocker.connect();
    await blocker.query("BEGIN; LOCK TABLE hooks.claims");

    const ms = options.quick ? 6000 : 30_000;
    const series = [];
    const handler = toNodeHandler(inbox);
    let sampler;
    const { answered } = await load(
      (request, response) => {
        sampler ??= setInterval(() => series.length < 30 && series.push(heldMegabytes()), ms / 30);
        return handler(request, response);
      },
      {
        connections: CONNECTIONS,
        ms,
        pauseMs: 500,
        count: (CONNECTIONS * ms) / 500,
        bytes: 2000,
        expect: 503,
      },
    );
    clearInterval(sampler);
    assert.ok(codes.has("overloaded"), "The load must reach the inbox's limit.");

    await blocker.end();
    await deliver(inbox, deliveries(1));
    await inbox.close();
    const label = `Memory with PostgreSQL stalled: ${number(CONNECTIONS)} connections, ${number(answered)} answers, all 503`;
    return [levelRow(label, "MB", series)];
  });
