import { Cluster } from "ioredis";
import { createCluster } from "redis";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { until, webhooks } from "../../../test/support/provider";
import { freePort, startRedis } from "../../../test/support/servers.mjs";
import { openIoredis, uniqueName } from "../../../test/support/stores";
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

  test("a server that hides its policy is accepted", async () => {
    const { client } = await ownServer(["--maxmemory-policy", "allkeys-lru"]);
    await client.acl("SETUSER", "default", "-info");
    expect(await once(redisStore(client), "k", () => {})).toMatchObject({ ran: true });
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
