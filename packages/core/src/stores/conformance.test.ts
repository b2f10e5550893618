import { describe, expect, test } from "vitest";
import { ALL, onStores, VARIANTS } from "../../test/support/stores";
import { storeConformance } from "../testing";
import { memoryStore } from "./memory";

onStores([...ALL, ...VARIANTS], (create, kind) => {
  const claimsOnly = kind.endsWith("redis");
  for (const { name } of storeConformance(memoryStore, { claimsOnly })) {
    test(name, async () => {
      const { open, table } = await create();
      const checks = storeConformance(open, { table: kind === "memory" ? undefined : table });
      await checks.find((check) => check.name === name).run();
    });
  }
});

describe("the suite rejects a store that", () => {
  const faults = {
    "reports success to any token": (store) => ({
      settle: async (settlements) => (await store.settle(settlements)).map(() => true),
    }),
    "checks and then sets": (store) => ({
      async writeState(writes) {
        const values = await store.readState(writes.map(({ key }) => key));
        if (writes.some(({ expect }, i) => expect !== undefined && expect !== values[i])) return false;
        return store.writeState(writes.map(({ key, value }) => ({ key, value })));
      },
    }),
    "never lets a lease lapse": (store) => ({
      claim: (requests) => store.claim(requests.map((request) => ({ ...request, leaseMs: 1e9 }))),
    }),
    "serves tenants by age alone": (store) => ({
      enqueue: (events) => store.enqueue(events.map((event) => ({ ...event, tenant: undefined }))),
    }),
    "checks only the first claim of a transaction": (store) => ({
      transaction: (request) =>
        store.transaction({ ...request, settlements: request.settlements.slice(0, 1) }),
    }),
    "takes one event of a key at a time": (store) => ({
      take: (request) => store.take({ ...request, perKey: 1 }),
    }),
    "ignores order keys": (store) => ({
      enqueue: (events) => store.enqueue(events.map((event) => ({ ...event, orderKey: null }))),
    }),
  };

  test.each(Object.keys(faults))("%s", async (fault) => {
    const store = memoryStore();
    const checks = storeConformance(() => ({ ...store, ...faults[fault](store) }));
    await expect(Promise.all(checks.map(({ run }) => run()))).rejects.toMatchObject({
      code: "store_nonconforming",
    });
  });
});
