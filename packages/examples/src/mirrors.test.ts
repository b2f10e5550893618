import { bottariClient } from "@hooks/bottari";
import { bottariSimulator } from "@hooks/bottari/testing";
import { memoryStore } from "@hooks/core";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { until } from "../../core/test/support/provider";
import { openPool, uniqueName } from "../../core/test/support/stores";
import { notifyOfLabs } from "./lab-notifications";
import { indexRecords } from "./search-index";
import { mirrorTenants, TABLE } from "./tenants";

/** A FinchNode whose events go straight to the mirror that `make` gives. */
function finchnodeWith(make) {
  const simulator = finchnodeSimulator({ deletionEndsConsent: false });
  const { apiKey, fetch } = simulator;
  const mirror = make(finchnodeClient({ apiKey, fetch, baseUrl: "http://localhost/api/v1" }), memoryStore());
  simulator.deliverTo(async (request) => {
    await mirror.notify(await request.json());
    return new Response();
  });
  const quiet = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => quiet.mockRestore());
  return { simulator, catchUp: () => simulator.settle().then(() => mirror.sync()) };
}

test.skipIf(!inject("postgresUrl"))(
  "tenants are kept apart, a moved row is kept, and a bad token holds up no other",
  async () => {
    const name = uniqueName();
    await openPool().query(`CREATE DATABASE ${name}`);
    const pool = openPool(inject("postgresUrl").replace(/postgres$/, name));
    await pool.query(TABLE);
    const quiet = vi.spyOn(console, "error").mockImplementation(() => {});
    const workspaces = Object.fromEntries(
      ["a", "b", "broken"].map((id) => [id, bottariSimulator({ secret: `secret-${id}` })]),
    );
    const { inbox, mirrors, run } = mirrorTenants(pool, {
      secretOf: async (tenant) => workspaces[tenant]?.secret,
      async clientOf(tenant) {
        const { token, fetch } = workspaces[tenant];
        return bottariClient({
          token: tenant === "broken" ? "revoked" : token,
          fetch,
          baseUrl: "http://localhost/v1",
        });
      },
    });
    const stop = new AbortController();
    const running = run(stop.signal);
    onTestFinished(async () => {
      stop.abort();
      await running;
      quiet.mockRestore();
    });
    for (const [scope, bottari] of Object.entries(workspaces)) {
      bottari.seedRows(1);
      bottari.deliverTo((request) =>
        inbox.fetch(new Request(`http://localhost/webhooks/bottari/${scope}`, request)),
      );
      await mirrors.add({ scope, id: bottari.dataSourceId });
    }
    await mirrors.add({ scope: "a", id: workspaces.a.addDataSource("archive") });
    const holds = (expected) =>
      until(async () => {
        const { rows } = await pool.query(
          "SELECT concat_ws(' ', tenant, data_source_id, id) AS key FROM rows ORDER BY 1",
        );
        expect(rows.map(({ key }) => key)).toEqual(expected);
      });
    await holds(["a exampleDb001 row-1", "b exampleDb001 row-1"]);

    workspaces.a.moveRow("row-1", "archive");
    await workspaces.a.settle();
    await holds(["a archive row-1", "b exampleDb001 row-1"]);
    await mirrors.remove({ scope: "b", deleteRows: true });
    await holds(["a archive row-1"]);
    await until(async () =>
      expect((await mirrors.status()).failing).toMatchObject([{ scope: "broken", code: "api_error" }]),
    );
  },
);

test("a search index honours deletes, ended consent and deletion requests, though its service fails", async () => {
  const documents = new Map();
  const remove = vi.fn(async (match) => {
    for (const [id, key] of documents)
      if (Object.entries(match).every(([name, value]) => key[name] === value)) documents.delete(id);
  });
  const index = { put: async (key) => void documents.set(key.id, key), remove };
  const { simulator, catchUp } = finchnodeWith((client, store) => indexRecords(client, store, index));
  const grants = [1, 2, 3].map(() => simulator.grantConsent({ categories: ["labs"] }));
  const [[kept, deleted]] = grants.map(({ subject }) =>
    [1, 2].map(() => simulator.putRecord({ subject, category: "labs" }).id),
  );
  await catchUp();
  expect(documents.size).toBe(6);

  simulator.deleteRecord({ subject: grants[0].subject, category: "labs", id: deleted });
  simulator.revokeConsent(grants[1]);
  simulator.requestDeletion({ subject: grants[2].subject });
  remove.mockRejectedValueOnce(new Error("The service is down"));
  await expect(catchUp()).rejects.toThrow("down");
  await catchUp();
  expect([...documents.keys()]).toEqual([kept]);
});

test("a patient hears once of each new lab result, and never of history or amendments", async () => {
  const told = [];
  const tell = vi.fn(async (_subject, id) => void told.push(id));
  const { simulator, catchUp } = finchnodeWith((client, store) => notifyOfLabs(client, store, tell));
  await catchUp();
  const { subject } = simulator.grantConsent({ syncing: true });
  const put = (record = {}) => simulator.putRecord({ subject, category: "labs", record }).id;
  const old = put();
  await catchUp();
  put();
  await catchUp();
  put();
  simulator.finishSync({ subject });
  await catchUp();
  put({ source: "system-b" });
  simulator.grantConsent({ subject, source: "system-b" });
  await catchUp();
  put({ id: old, value: "amended" });
  await catchUp();
  expect(told).toEqual([]);

  const results = [put(), put()];
  tell.mockImplementationOnce(tell.getMockImplementation()).mockRejectedValueOnce(new Error("No mail today"));
  await expect(catchUp()).rejects.toThrow("No mail");
  await catchUp();
  put({ id: results[0], value: "amended" });
  await catchUp();
  expect(told).toEqual(results);
});
