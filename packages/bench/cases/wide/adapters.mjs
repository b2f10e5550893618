// Each adapter before a receiver on the memory store: more deliveries, then larger ones.
import assert from "node:assert/strict";
import { createReceiver, memoryStore } from "@hooks/core";
import { toFastifyPlugin } from "@hooks/core/fastify";
import { toLambdaHandler } from "@hooks/core/lambda";
import { toNodeHandler } from "@hooks/core/node";
import Fastify from "fastify";
import { deliveries } from "../../lib/events.mjs";
import { webhooks } from "../../lib/inbox.mjs";
import { load } from "../../lib/load.mjs";
import { concurrently, tenfold, timed } from "../../lib/measure.mjs";

const CALLERS = 16;
const overHttp = async (listener, plan) => (await load(listener, { connections: CALLERS, ...plan })).cost;

function direct({ count, bytes }, prepare, statusOf) {
  const all = deliveries(count, () => ({ bytes })).map(prepare);
  return timed(count, () =>
    concurrently(CALLERS, count, async (at) => assert.equal(await statusOf(all[at]), 200)),
  );
}

const adapters = {
  "`toNodeHandler` over HTTP": (receiver, plan) => overHttp(toNodeHandler(receiver), plan),
  "`toFastifyPlugin` over HTTP": async (receiver, plan) =>
    overHttp((await Fastify().register(toFastifyPlugin(receiver)).ready()).routing, plan),
  "`fetch`": (receiver, plan) =>
    direct(
      plan,
      ({ method, headers, body }) => ({ method, headers, body }),
      async (init) => (await receiver.fetch(new Request("http://127.0.0.1/", init))).status,
    ),
  "`toLambdaHandler`": (receiver, plan) => {
    const handler = toLambdaHandler(receiver);
    return direct(
      plan,
      ({ headers, body }) => ({
        httpMethod: "POST",
        headers,
        body: body.toString("base64"),
        isBase64Encoded: true,
      }),
      async (event) => (await handler(event)).statusCode,
    );
  },
};

export default async function () {
  const rows = [];
  for (const [name, adapter] of Object.entries(adapters)) {
    async function cost(count, bytes) {
      let runs = 0;
      const receiver = createReceiver({ webhooks, store: memoryStore(), handler: () => void runs++ });
      const each = await adapter(receiver, { count, bytes });
      assert.equal(runs, count);
      return each;
    }
    rows.push(await tenfold(`${name}, 200-byte bodies`, "delivery", 1000, (count) => cost(count, 200)));
    rows.push(
      await tenfold(
        `${name}, large bodies`,
        "KB of a body",
        20,
        async (kb) => (await cost(200, kb * 1000)) / kb,
      ),
    );
  }
  return rows;
}
