import { bottariSimulator } from "@hooks/bottari/testing";
import { createInbox, createMirror, memoryStore } from "@hooks/core";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import { finchnodeEvent, finchnodeSimulator, signFinchnode } from "@hooks/finchnode/testing";
import { Queue, Worker } from "bullmq";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { until } from "../../core/test/support/provider";
import { openIoredis, openPool, openSqlite, uniqueName } from "../../core/test/support/stores";
import { bullmqReceiver } from "./bullmq";
import { alertOnFailedSyncs } from "./drizzle";
import { linkSubjects } from "./link-subjects";
import { cron } from "./serverless";

const secret = "whsec_recipes";
const post = async (endpoint, event) =>
  (
    await endpoint.fetch(
      new Request("http://localhost/", { method: "POST", ...(await signFinchnode(event, { secret })) }),
    )
  ).status;
const clientOf = ({ apiKey, fetch }) =>
  finchnodeClient({ apiKey, fetch, baseUrl: "http://localhost/api/v1" });

async function newDatabase() {
  const name = uniqueName();
  await openPool().query(`CREATE DATABASE ${name}`);
  return inject("postgresUrl").replace(/postgres$/, name);
}

test.skipIf(!inject("postgresUrl"))("both providers are mirrored into PostgreSQL", async () => {
  const [bottari, finchnode] = [
    bottariSimulator({ duplicateRate: 0.5 }),
    finchnodeSimulator({ duplicateRate: 0.5 }),
  ];
  const env = {
    DATABASE_URL: await newDatabase(),
    BOTTARI_URL: await bottari.listen(),
    BOTTARI_TOKEN: bottari.token,
    BOTTARI_WEBHOOK_SECRET: bottari.secret,
    FINCHNODE_URL: await finchnode.listen(),
    FINCHNODE_API_KEY: finchnode.apiKey,
    FINCHNODE_WEBHOOK_SECRET: finchnode.secret,
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const { TABLES, pool, inboxes, run } = await import("./mirror-postgres");
  await pool.query(TABLES);
  const ids = bottari.seedRows(150);
  const grants = [1, 2, 3].map(() => finchnode.grantConsent({ categories: ["labs", "vitals"] }));
  const labs = grants.map(({ subject }) =>
    [1, 2].map(() => finchnode.putRecord({ subject, category: "labs" })),
  );
  const stop = new AbortController();
  const running = run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    await Promise.all([pool.end(), bottari.close(), finchnode.close()]);
  });
  const equalsSource = async () => {
    const byId = (items) => Object.fromEntries(items.map((item) => [item.id, item]));
    const copy = (await pool.query("SELECT body FROM rows UNION ALL SELECT body FROM records")).rows.map(
      ({ body }) => body,
    );
    expect(byId(copy)).toEqual(
      byId([...bottari.rows(), ...finchnode.sharedRecords().map(({ record }) => record)]),
    );
  };
  await until(equalsSource);

  bottari.deliverTo(inboxes.bottari.fetch);
  finchnode.deliverTo(inboxes.finchnode.fetch);
  bottari.editRow(ids[0], { title: "nul \u0000 and '; --" });
  bottari.trashRow(ids[1]);
  bottari.purgeRow(ids[2]);
  finchnode.deleteRecord({ subject: grants[0].subject, category: "labs", id: labs[0][0].id });
  finchnode.revokeConsent(grants[1]);
  finchnode.requestDeletion(grants[2]);
  await Promise.all([bottari.settle(), finchnode.settle()]);
  await until(equalsSource);
  expect(finchnode.sharedRecords()).toHaveLength(1);
});

test.skipIf(!inject("postgresUrl"))(
  "Drizzle's writes commit with the completion, or not at all",
  async () => {
    const pool = openPool(await newDatabase());
    await pool.query(`CREATE TABLE alerts (subject text);
      CREATE SEQUENCE commits;
      CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM 1 / (nextval('commits') - 1); RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER fail_once AFTER INSERT ON alerts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_once()`);
    const log = vi.spyOn(console, "error").mockImplementation(() => {});
    onTestFinished(() => log.mockRestore());
    const inbox = alertOnFailedSyncs(drizzle({ client: pool }), secret);
    const event = finchnodeEvent("sync.failed");
    expect([await post(inbox, event), await post(inbox, event)]).toEqual([200, 200]);
    const alerts = async () => (await pool.query("SELECT * FROM alerts")).rows;
    await until(async () => expect(await alerts()).not.toEqual([]));
    await inbox.close();
    expect(await alerts()).toEqual([{ subject: event.data.subject }]);
    expect(log).toHaveBeenCalledOnce();
  },
);

test.skipIf(!inject("redisUrl"))(
  "BullMQ gets one job per event, whatever its id, even if the claim was lost",
  async () => {
    const [redis, name] = [openIoredis(inject("redisUrl")), uniqueName()];
    const connection = { host: "127.0.0.1", port: redis.options.port };
    const queue = new Queue(name, { connection });
    const seen = [];
    const worker = new Worker(name, async ({ data }) => seen.push(data.id), { connection });
    onTestFinished(() => worker.close().then(() => queue.close()));
    const receiver = bullmqReceiver(redis, queue, secret);
    const ids = ["12345", "a:b", "evt_1"];
    for (const _round of [1, 2]) {
      for (const id of ids) expect(await post(receiver, finchnodeEvent("sync.failed", { id }))).toBe(200);
      await until(async () =>
        expect(await queue.getJobCounts("completed", "waiting", "active")).toMatchObject({
          completed: 3,
          waiting: 0,
          active: 0,
        }),
      );
      expect(await redis.del(await redis.keys("{hooks}:claim:finchnode/*"))).toBe(3);
    }
    expect(seen).toEqual(ids);
  },
);

test("cron calls on fresh instances keep a copy current, and a call with nothing due makes no request", async () => {
  const finchnode = finchnodeSimulator();
  const store = memoryStore();
  const ids = new Set();
  const instance = () => [
    createInbox({ webhooks: finchnodeWebhooks({ secret: finchnode.secret }), store }),
    createMirror({
      source: clientOf(finchnode).source(),
      store,
      name: "a",
      apply: (changes) => changes.map(({ id }) => id && ids.add(id)),
    }),
  ];
  const { subject } = finchnode.grantConsent({ categories: ["labs"] });
  await cron(...instance());
  finchnode.deliverTo(instance()[0].fetch);
  const { id } = finchnode.putRecord({ subject, category: "labs" });
  await finchnode.settle();
  expect([await cron(...instance()), [...ids]]).toEqual([{ more: false }, [id]]);
  const requests = finchnode.requestCount();
  await cron(...instance());
  expect(finchnode.requestCount()).toBe(requests);
});

test("a subject is linked to its user although the grant never arrived", async () => {
  const finchnode = finchnodeSimulator();
  const db = openSqlite();
  db.exec("CREATE TABLE links (session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL, subject TEXT)");
  const { sessionId, subject } = finchnode.grantConsent();
  db.prepare("INSERT INTO links VALUES ('cs_unknown', 'user-0', NULL), (?, 'user-1', NULL)").run(sessionId);
  await expect(linkSubjects(db, clientOf(finchnode))).rejects.toMatchObject({ errors: [{ status: 404 }] });
  expect(db.prepare("SELECT subject FROM links WHERE user_id = 'user-1'").pluck().get()).toBe(subject);
});
