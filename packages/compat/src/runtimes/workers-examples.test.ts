// The two Cloudflare Workers examples, as their `wrangler.json` sets them up.
import { builtinModules } from "node:module";
import { join } from "node:path";
import { bottariSimulator, signBottari } from "@hooks/bottari/testing";
import { finchnodeSimulator, signFinchnode } from "@hooks/finchnode/testing";
import { Miniflare, type MiniflareOptions } from "miniflare";
import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { startProxy } from "../../../core/test/support/proxy.mjs";
import { startPostgres } from "../../../core/test/support/servers.mjs";
import { bundleForEdge, WORKERD } from "../bundle";
import { newFolder, ROOT, readJson } from "../support";

/** Node's modules come from workerd, and `pg` loads them with `require`. Wrangler arranges the same. */
const WITH_NODE_COMPAT = {
  external: ["cloudflare:*", "node:*", ...builtinModules],
  mainFields: ["module", "main"],
  banner: { js: 'import { createRequire } from "node:module"; const require = createRequire("/");' },
};

async function startExample(name: string, vars: Record<string, string>, options: Partial<MiniflareOptions>) {
  const folder = join(ROOT, "packages/examples/workers", name);
  const config = readJson(folder, "wrangler.json");
  const { script } = await bundleForEdge(folder, WORKERD, {
    entryPoints: [config.main],
    ...(config.compatibility_flags?.includes("nodejs_compat")
      ? WITH_NODE_COMPAT
      : { external: ["cloudflare:*"] }),
  });
  const objects: { name: string; class_name: string }[] = config.durable_objects?.bindings ?? [];
  const logged: string[] = [];
  const miniflare = new Miniflare({
    modules: [{ type: "ESModule", path: "worker.mjs", contents: script }],
    compatibilityDate: config.compatibility_date,
    compatibilityFlags: config.compatibility_flags,
    durableObjects: Object.fromEntries(
      objects.map(({ name, class_name: className }) => [
        name,
        { className, useSQLite: config.migrations[0].new_sqlite_classes.includes(className) },
      ]),
    ),
    bindings: { ...config.vars, ...vars },
    host: "127.0.0.1",
    cf: false,
    handleStructuredLogs: ({ message }: { message: string }) => void logged.push(message),
    ...options,
  } as MiniflareOptions);
  const url = await miniflare.ready;
  let disposed: Promise<void> | undefined;
  const stop = () => (disposed ??= miniflare.dispose());
  onTestFinished(stop);
  return {
    miniflare,
    stop,
    logged,
    post: async (signed: RequestInit) => (await fetch(url, { method: "POST", ...signed })).status,
    /** Sends each twice, all at once. */
    async expectAccepted(deliveries: RequestInit[]) {
      const statuses = await Promise.all([...deliveries, ...deliveries].map(this.post));
      expect(statuses).toEqual(statuses.map(() => 200));
    },
    async runCron() {
      const worker = (await miniflare.getWorker()) as unknown as {
        scheduled(): Promise<{ outcome: string }>;
      };
      return (await worker.scheduled()).outcome;
    },
  };
}

const eventually = (check: () => Promise<void>) => vi.waitFor(check, { timeout: 30_000, interval: 100 });

test("a Durable Object loads, follows concurrent deliveries by its alarm, and outlives a restart", async () => {
  // It goes on serving a deleted patient, so only the event and what the object stored can keep them out.
  const finchnode = finchnodeSimulator({ deletionEndsConsent: false });
  onTestFinished(finchnode.close);
  const { secret } = finchnode;
  const vars = {
    FINCHNODE_API_KEY: finchnode.apiKey,
    FINCHNODE_WEBHOOK_SECRET: secret,
    FINCHNODE_URL: await finchnode.listen(),
  };
  const options = { durableObjectsPersist: newFolder() };
  let example = await startExample("durable-object", vars, options);

  const subjects = Array.from({ length: 8 }, () => finchnode.grantConsent({ categories: ["labs"] }).subject);
  const putLab = (subject: string) =>
    finchnode.putRecord({ subject, category: "labs", record: { name: "é한🙂" } });
  const [first] = subjects.map(putLab);
  const [amended, revoked, deleted] = subjects as [string, string, string];

  async function expectCopy() {
    const namespace = await example.miniflare.getDurableObjectNamespace("CHARTS");
    const charts = namespace.get(namespace.idFromName("charts")) as unknown as {
      recordsOf(subject: string): Promise<{ body: string }[]>;
    };
    for (const subject of subjects) {
      const shared = finchnode.sharedRecords().filter((each) => each.subject === subject);
      const held = Array.from(await charts.recordsOf(subject), ({ body }) => JSON.parse(body));
      expect(held).toEqual(shared.map(({ record }) => record));
    }
  }
  let sent = 0;
  async function deliverNewEvents() {
    const events = finchnode.deliveries.slice(sent).map(({ event }) => event);
    sent += events.length;
    await example.expectAccepted(await Promise.all(events.map((event) => signFinchnode(event, { secret }))));
  }

  expect(await example.runCron()).toBe("ok");
  await eventually(expectCopy);

  finchnode.deliverTo(() => new Response());
  subjects.forEach(putLab);
  finchnode.deleteRecord({ subject: amended, category: "labs", id: first?.id ?? "" });
  finchnode.revokeConsent({ subject: revoked });
  finchnode.requestDeletion({ subject: deleted });
  await deliverNewEvents();
  expect(sent).toBe(11);
  await eventually(expectCopy);
  expect(example.logged).toEqual([]);

  await example.stop();
  example = await startExample("durable-object", vars, options);
  subjects.forEach(putLab);
  await deliverNewEvents();
  await eventually(expectCopy);
  expect(await example.post({ body: "{}" })).toBe(401);
});

test("a worker on PostgreSQL takes concurrent deliveries, and overlapping cron calls keep its table", async () => {
  const server = await startPostgres();
  const network = await startProxy(server.url, { roundTripMs: 10 });
  const pool = new pg.Pool({ connectionString: server.url });
  const bottari = bottariSimulator();
  onTestFinished(async () => {
    await Promise.all([pool.end(), network.close(), bottari.close()]);
    await server.stop();
  });
  await pool.query("CREATE TABLE tasks (id text PRIMARY KEY, body json NOT NULL)");
  const { secret } = bottari;
  const example = await startExample(
    "postgres",
    { BOTTARI_TOKEN: bottari.token, BOTTARI_WEBHOOK_SECRET: secret, BOTTARI_URL: await bottari.listen() },
    // Miniflare wants a password, which the server does not ask for.
    { hyperdrives: { HYPERDRIVE: network.url.replace("@", ":unused@") } },
  );

  let sent = 0;
  async function deliverAndRun() {
    const events = bottari.deliveries.slice(sent).map(({ event }) => event);
    sent += events.length;
    await example.expectAccepted(await Promise.all(events.map((event) => signBottari(event, { secret }))));
    expect(await Promise.all([example.runCron(), example.runCron()])).toEqual(["ok", "ok"]);
    // One of those may have stored a wake-up after the other's pass.
    await eventually(async () => {
      expect(await example.runCron()).toBe("ok");
      const { rows } = await pool.query("SELECT id, body FROM tasks");
      expect(new Map(rows.map(({ id, body }) => [id, body]))).toEqual(
        new Map(bottari.rows().map((row) => [row.id, row])),
      );
    });
  }

  // The first deliveries also race to set the store up.
  bottari.deliverTo(() => new Response());
  const ids = Array.from({ length: 8 }, () => bottari.createRow({ title: "é한🙂" }).id);
  await deliverAndRun();
  for (const id of ids.slice(0, 4)) bottari.editRow(id, { title: "edited" });
  for (const id of ids.slice(4)) bottari.trashRow(id);
  await deliverAndRun();

  const handled = await pool.query("SELECT status, attempts FROM hooks.claims WHERE queue IS NOT NULL");
  expect(handled.rows).toEqual(Array(16).fill({ status: "done", attempts: 1 }));
  expect(example.logged).toEqual([]);
});
