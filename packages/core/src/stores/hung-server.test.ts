import { expect, inject, onTestFinished, test } from "vitest";
import { deliver, until, webhooks } from "../../test/support/provider";
import { startProxy } from "../../test/support/proxy.mjs";
import { openIoredis, openNodeRedis, openPool, uniqueName } from "../../test/support/stores";
import { createReceiver } from "..";
import { postgresStore } from "./postgres";
import { redisStore } from "./redis";

test.for([
  ["PostgreSQL", "postgresUrl", async (url) => postgresStore(openPool(url), { schema: uniqueName() })],
  ["ioredis", "redisUrl", async (url) => redisStore(openIoredis(url), { prefix: uniqueName() })],
  ["redis", "redisUrl", async (url) => redisStore(await openNodeRedis(url), { prefix: uniqueName() })],
])(
  "%s that hangs gives 503 by the deadline, and recovers after its connections break",
  async ([, server, open], { skip }) => {
    skip(!inject(server));
    const proxy = await startProxy(inject(server));
    onTestFinished(proxy.close);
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
    proxy.cut();
    await until(async () => expect(await deliver(receiver, { id: "during" })).toBe(200));
    await receiver.close();
  },
);
