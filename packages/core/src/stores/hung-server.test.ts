import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, inject, onTestFinished, test } from "vitest";
import { deliver, until, webhooks } from "../../test/support/provider";
import { openIoredis, openNodeRedis, openPool, uniqueName } from "../../test/support/stores";
import { createReceiver } from "..";
import { postgresStore } from "./postgres";
import { redisStore } from "./redis";

/** Stands between a client and its server, and can stop passing bytes or cut every connection. */
async function proxyTo(serverUrl) {
  const url = new URL(serverUrl);
  const port = Number(url.port);
  const sockets = new Set();
  let hung = false;
  const proxy = createServer((client) => {
    const server = connect(port, "127.0.0.1");
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      sockets.add(from);
      from
        .on("data", (chunk) => hung || to.write(chunk))
        .on("close", () => to.destroy())
        .on("error", () => {});
    }
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  onTestFinished(() => void proxy.close());
  url.port = proxy.address().port;
  return {
    url: url.href,
    hang() {
      hung = true;
    },
    mend() {
      hung = false;
      for (const socket of sockets) socket.destroy();
    },
  };
}

test.for([
  ["PostgreSQL", "postgresUrl", async (url) => postgresStore(openPool(url), { schema: uniqueName() })],
  ["ioredis", "redisUrl", async (url) => redisStore(openIoredis(url), { prefix: uniqueName() })],
  ["redis", "redisUrl", async (url) => redisStore(await openNodeRedis(url), { prefix: uniqueName() })],
])(
  "%s that hangs gives 503 by the deadline, and recovers after its connections break",
  async ([, server, open], { skip }) => {
    skip(!inject(server));
    const proxy = await proxyTo(inject(server));
    const receiver = createReceiver({
      webhooks: webhooks(),
      store: await open(proxy.url),
      deadlineMs: 500,
      handler() {},
      onError() {},
    });
    await until(async () => expect(await deliver(receiver, { id: "before" })).toBe(200));
    proxy.hang();
    expect(await deliver(receiver, { id: "during" })).toBe(503);
    proxy.mend();
    await until(async () => expect(await deliver(receiver, { id: "during" })).toBe(200));
    await receiver.close();
  },
);
