import { Cluster, Redis } from "ioredis";
import pg from "pg";
import { createClient, createClientPool, createCluster, RESP_TYPES } from "redis";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { until, webhooks } from "../../../test/support/provider";
import { startProxy } from "../../../test/support/proxy.mjs";
import { freePort, startRedis } from "../../../test/support/servers.mjs";
import { openIoredis, openNodeRedis, uniqueName } from "../../../test/support/stores";
import { createInbox, once } from "../..";
import { storeConformance } from "../../testing";
import { redisStore } from ".";

const url = inject("redisUrl");

async function ownServer(args) {
  const server = await startRedis(args);
  onTestFinished(server.stop);
  return { ...server, client: openIoredis(server.url) };
}

describe.skipIf(!url)("redisStore", () => {
  test("a server that may evict is refused on first use, unless the user opts in", async () => {
    const { client } = await ownServer(["--maxmemory-policy", "volatile-lru"]);
    const store = redisStore(client);
    await expect(once(store, "k", () => {})).rejects.toMatchObject({ code: "store_unsafe" });
    expect(await once(redisStore(client, { allowEviction: true }), "k", () => {})).toMatchObject({
      ran: true,
    });
    await client.config("SET", "maxmemory-policy", "noeviction");
    expect(await once(store, "k", () => {})).toEqual({ ran: false });
  });

  test("a server that hides its policy is refused, unless the user opts in", async () => {
    const { client } = await ownServer(["--maxmemory-policy", "allkeys-lru"]);
    await client.acl("SETUSER", "default", "-info");
    await expect(once(redisStore(client), "k", () => {})).rejects.toMatchObject({
      code: "store_unsafe",
      message: expect.stringContaining("INFO"),
    });
    expect(await once(redisStore(client, { allowEviction: true }), "k", () => {})).toMatchObject({
      ran: true,
    });
  });

  test.for([
    ["a URL", () => url],
    ["a promise", () => Promise.resolve({})],
    ["nothing", () => undefined],
    ["a pg pool", () => new pg.Pool()],
    ["a client over HTTP", () => ({ eval() {}, evalsha() {} })],
    ["a pipeline", () => openIoredis(url).pipeline()],
    ["a client with callbacks", () => createClient({ url }).legacy()],
  ])("%s is refused with the list of supported clients", ([, make]) => {
    expect(() => redisStore(make())).toThrow(/`ioredis`.*`redis`/);
  });

  const asBuffers = {
    [RESP_TYPES.BLOB_STRING]: Buffer,
    [RESP_TYPES.SIMPLE_STRING]: Buffer,
    [RESP_TYPES.NUMBER]: String,
  };
  test.for([
    ["ioredis on RESP2", () => new Redis(url, { protocol: 2, stringNumbers: true, keyPrefix: "app:" })],
    [
      "ioredis on RESP3",
      () => new Redis(url, { protocol: 3, replyMapping: "resp3", enableAutoPipelining: true }),
    ],
    [
      "redis on RESP2",
      () => createClient({ url, RESP: 2, commandOptions: { typeMapping: asBuffers } }).connect(),
    ],
    [
      "redis on RESP3",
      async () => (await createClient({ url, RESP: 3 }).connect()).withTypeMapping(asBuffers),
    ],
    ["a pool of redis", () => createClientPool({ url }).connect()],
  ])("conforms whatever the client's reply settings: %s", async ([, connect]) => {
    const [client, prefix] = [await connect(), uniqueName()];
    onTestFinished(() => (client.destroy ? client.destroy() : client.disconnect()));
    for (const { run } of storeConformance(() => redisStore(client, { prefix }), { claimsOnly: true }))
      await run();
  });

  test("a claim that ioredis sends again, because its reply was lost, is still the caller's", async () => {
    const proxy = await startProxy(url);
    onTestFinished(proxy.close);
    const store = redisStore(openIoredis(proxy.url), { prefix: uniqueName() });
    const lost = proxy.loseReplyTo("claim:k/", "cut");
    expect(await once(store, "k", () => {})).toMatchObject({ ran: true });
    await lost;
  });

  test("both clients, single and cluster, get over a half-open connection", async () => {
    const node = await ownServer(["--cluster-enabled", "yes", "--cluster-port", `${await freePort()}`]);
    const [proxy, clusterProxy] = [await startProxy(url), await startProxy(node.url)];
    const port = Number(new URL(clusterProxy.url).port);
    await node.client.config("SET", "cluster-announce-ip", "127.0.0.1", "cluster-announce-port", port);
    await node.client.call("CLUSTER", "ADDSLOTSRANGE", 0, 16_383);
    await until(async () => expect(await node.client.call("CLUSTER", "INFO")).toContain("cluster_state:ok"));
    const clusters = [
      new Cluster([{ host: "127.0.0.1", port }]),
      await createCluster({ rootNodes: [{ url: clusterProxy.url }] }).connect(),
    ];
    onTestFinished(
      () => void [clusters[0].disconnect(), clusters[1].destroy(), proxy.close(), clusterProxy.close()],
    );
    const clients = [openIoredis(proxy.url), await openNodeRedis(proxy.url), ...clusters];
    const stores = clients.map((client) => redisStore(client, { prefix: uniqueName() }));
    for (const store of stores) await once(store, "before", () => {});
    // Its set-up is what meets the silence.
    const unused = redisStore(await openNodeRedis(proxy.url), { prefix: uniqueName() });

    proxy.halfOpen();
    clusterProxy.halfOpen();
    await Promise.all(
      [...stores, unused].map(async (store) => {
        await expect(once(store, "during", () => {})).rejects.toMatchObject({ code: "store_unavailable" });
        await until(() => once(store, uniqueName(), () => {}));
      }),
    );
    for (const store of stores) expect(await once(store, "before", () => {})).toEqual({ ran: false });
  });

  test("a completed id expires with its retention, and a newer format is refused", async () => {
    const [client, prefix] = [openIoredis(url), uniqueName()];
    await once(redisStore(client, { prefix }), "k", () => {});
    expect((await client.pttl(`{${prefix}}:claim:k/`)) / 86_400_000).toBeCloseTo(30);
    await client.set(`{${prefix}}:format`, "2");
    await expect(once(redisStore(client, { prefix }), "k", () => {})).rejects.toMatchObject({
      code: "store_version",
    });
  });

  test("the inbox and `transaction` are refused by name", async () => {
    const store = redisStore(openIoredis(url), { prefix: uniqueName() });
    expect(() => createInbox({ webhooks: webhooks(), store })).toThrow("SQLite or PostgreSQL");
    await expect(once(store, "k", ({ transaction }) => transaction(() => {}))).rejects.toMatchObject({
      code: "store_unsupported",
    });
  });

  test("conforms on a three-node cluster, through both clients", async () => {
    const nodes = [];
    for (const [first, last] of [
      [0, 5000],
      [5001, 11_000],
      [11_001, 16_383],
    ]) {
      const bus = await freePort();
      const node = await ownServer([
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        `${bus}`,
        "--cluster-announce-ip",
        "127.0.0.1",
      ]);
      await node.client.call("CLUSTER", "ADDSLOTSRANGE", first, last);
      await nodes[0]?.client.call("CLUSTER", "MEET", "127.0.0.1", node.port, bus);
      nodes.push(node);
    }
    for (const { client } of nodes)
      await until(async () => expect(await client.call("CLUSTER", "INFO")).toContain("cluster_state:ok"));
    const viaIoredis = new Cluster([{ host: "127.0.0.1", port: nodes[0].port }]);
    const viaRedis = await createCluster({ rootNodes: [{ url: nodes[0].url }] }).connect();
    onTestFinished(() => void [viaIoredis.disconnect(), viaRedis.destroy()]);
    for (const prefix of ["a", "b", "c"]) {
      let turn = 0;
      const open = () => redisStore(turn++ % 3 ? viaIoredis : viaRedis, { prefix });
      for (const { run } of storeConformance(open, { claimsOnly: true })) await run();
    }
    for (const { client } of nodes) expect(await client.dbsize()).toBeGreaterThan(0);
  });
});
