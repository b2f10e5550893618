import { createInbox } from "@hooks/core";
import { expect, onTestFinished, test } from "vitest";
import { signed } from "./support/acme.mjs";
import { startReplica } from "./support/processes.mjs";
import { deliver, until, webhooks } from "./support/provider";
import { DATABASES, onStores } from "./support/stores";

async function replica(database, config) {
  const started = await startReplica({ database, ...config });
  onTestFinished(async () => void (await started.kill()));
  return started;
}

const post = async ({ url }, event) => (await fetch(url, signed(event))).status;

onStores([...DATABASES, "ioredis"], (create) => {
  test("twenty copies at once over two processes run once", async () => {
    const { config } = await create();
    const pair = await Promise.all([0, 1].map(() => replica(config, { mode: "receiver" })));
    const event = { id: "e", announce: true, workMs: 200 };
    const statuses = await Promise.all(
      Array.from({ length: 20 }, (_, n) => post(pair[n % 2], { ...event, attempt_number: n + 1 })),
    );
    expect(statuses).toContain(200);
    expect(statuses.filter((status) => status !== 200 && status !== 503)).toEqual([]);
    expect(await Promise.all(pair.map((each) => post(each, event)))).toEqual([200, 200]);
    expect(pair.flatMap(({ started }) => started)).toEqual(["e"]);
  });

  test("the claim of a process that died lapses, and a later attempt runs", async () => {
    const { config } = await create();
    const settings = { mode: "receiver", options: { leaseMs: 500 } };
    const [doomed, survivor] = await Promise.all([0, 1].map(() => replica(config, settings)));
    await expect(post(doomed, { id: "e", type: "poison" })).rejects.toThrow();
    await until(async () => expect(await post(survivor, { id: "e", announce: true })).toBe(200));
    await until(() => expect(survivor.started).toEqual(["e"]));
  });
});

onStores(DATABASES, (create) => {
  test("a frozen process that wakes after another has finished writes nothing", async () => {
    const { config, table } = await create();
    const settings = { mode: "receiver", options: { leaseMs: 300 } };
    const [frozen, other] = await Promise.all([0, 1].map(() => replica(config, settings)));
    const first = post(frozen, { id: "e", announce: true, workMs: 3000 });
    await until(() => expect(frozen.started).toEqual(["e"]));
    frozen.signal("SIGSTOP");
    await until(async () => expect(await post(other, { id: "e" })).toBe(200));
    frozen.signal("SIGCONT");
    expect(await first).toBe(503);
    expect(await table.count("e")).toBe(1);
  });

  test("an event is handled after a restart when the process died right after its 2xx", async () => {
    const { config, table } = await create();
    const first = await replica(config, { mode: "inbox" });
    expect(await post(first, { id: "e" })).toBe(200);
    await first.kill();
    await replica(config, { mode: "inbox", work: true });
    await until(async () => expect(await table.count("e")).toBe(1));
  });

  test.for([1, 3])("with %i attempts, an event that kills its process dies alone", async (maxAttempts) => {
    const { config, table, open } = await create();
    const inbox = createInbox({ webhooks: webhooks(), store: open() });
    const innocent = ["a", "b", "x", "y"];
    for (const id of ["a", "b", "poison", "x", "y"]) {
      await deliver(inbox, id === "poison" ? { id, type: "poison" } : { id, workMs: 20 });
    }
    let finished = false;
    const supervisor = (async () => {
      while (!finished) {
        const worker = await replica(config, {
          mode: "inbox",
          work: true,
          options: { leaseMs: 400, maxAttempts },
        });
        await Promise.race([worker.exited, until(() => expect(finished).toBe(true)).catch(() => {})]);
      }
    })();
    await until(async () => expect(await inbox.status()).toMatchObject({ pending: 0, running: 0 })).finally(
      () => {
        finished = true;
      },
    );
    await supervisor;
    expect(await inbox.inspect("poison")).toMatchObject({
      status: "dead",
      error: expect.stringContaining("died"),
    });
    expect(await Promise.all(innocent.map(table.count))).toEqual([1, 1, 1, 1]);
  });

  test("eight replicas start at once on an empty database", async () => {
    const { config, table } = await create();
    const fleet = await Promise.all(Array.from({ length: 8 }, () => replica(config, { mode: "receiver" })));
    expect(await Promise.all(fleet.map((each, n) => post(each, { id: `e${n}` })))).toEqual(
      Array(8).fill(200),
    );
    expect(await table.count("e7")).toBe(1);
  });
});
