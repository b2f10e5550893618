import assert from "node:assert/strict";
import { createInbox } from "@hooks/core";
import { finchnodeWebhooks } from "@hooks/finchnode";
import { SECRET } from "./events.mjs";
import { concurrently, timed } from "./measure.mjs";

export const webhooks = finchnodeWebhooks({ secret: SECRET });

/** An inbox whose tables are set up already. */
export async function readyInbox(store, settings) {
  const inbox = createInbox({ webhooks, store, ...settings });
  await inbox.status();
  return inbox;
}

/** Hands each delivery to an endpoint, which must accept it. */
export const deliver = (endpoint, all, callers = 64) =>
  concurrently(callers, all.length, async (index) => {
    assert.equal((await endpoint.handle(all[index])).status, 200);
  });

/** The cost of working off `count` events, until every completion is stored. */
export async function workOff(inbox, count, { handler, concurrency, left = 0, fromFirstHandler } = {}) {
  const stop = new AbortController();
  let runs = 0;
  const cost = await timed(count, (restart) =>
    inbox.work(
      (event, context) => {
        if (++runs === 1 && fromFirstHandler) restart();
        if (runs === count) stop.abort();
        return handler?.(event, context);
      },
      { concurrency, signal: stop.signal },
    ),
  );
  const { pending, running, dead } = await inbox.status();
  assert.deepEqual({ runs, open: pending + running, dead }, { runs: count, open: left, dead: 0 });
  return cost;
}
