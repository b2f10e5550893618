// What release 0.1.0 stored must open whole. Only the public API is used, so that formats are free to change.
import { bottariClient } from "@hooks/bottari";
import { createInbox, createMirror, createReceiver, once } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { redisStore } from "@hooks/core/redis";
import { sqliteStore } from "@hooks/core/sqlite";
import { finchnodeClient } from "@hooks/finchnode";
import { describe, expect, inject, test } from "vitest";
import { loadPostgres, loadRedis, loadSqlite } from "./fixtures/v1/load.mjs";
import * as story from "./fixtures/v1/story.mjs";
import { deliver, errorLog, webhooks } from "./support/provider";
import { openIoredis, openPool, openSqlite, scratchFile, uniqueName } from "./support/stores";

const { SUBJECTS, TEXT } = story;
const DAY_MS = 86_400_000;

const fixtures = {
  async SQLite() {
    const file = scratchFile();
    loadSqlite(file);
    return sqliteStore(openSqlite(file));
  },
  async PostgreSQL() {
    const schema = uniqueName();
    await loadPostgres(inject("postgresUrl"), schema);
    return postgresStore(openPool(), { schema });
  },
  async Redis() {
    const prefix = uniqueName();
    await loadRedis(inject("redisUrl"), prefix);
    return redisStore(openIoredis(inject("redisUrl")), { prefix });
  },
};
const available = { SQLite: true, PostgreSQL: inject("postgresUrl"), Redis: inject("redisUrl") };

function onFixtures(names, declare) {
  for (const name of names) describe.skipIf(!available[name])(`on ${name}`, () => declare(fixtures[name]));
}

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

const summary = ({ type, subject, id }) => [type, subject, id].filter(Boolean).join(" ");

async function providersAsTheyWere() {
  const providers = story.providers();
  const told = await story.play(providers);
  return { ...providers, ...told, clients: story.clientsOf(providers, { bottariClient, finchnodeClient }) };
}

onFixtures(["SQLite", "PostgreSQL", "Redis"], (open) => {
  test("a completed key stays done, a held one stays held, and a lapsed one is free", async () => {
    const store = await open();
    expect(await once(store, `done ${TEXT}`, () => 1)).toEqual({ ran: false });
    await expect(once(store, "held", () => 1)).rejects.toMatchObject({ code: "in_progress" });
    expect(await once(store, "lapsed", () => 1)).toEqual({ ran: true, value: 1 });
  });

  test.for(story.ENDPOINTS)("the receiver $name knows its ids, tenant by tenant", async (endpoint) => {
    const handled = [];
    const receiver = createReceiver({
      webhooks: webhooks(),
      store: await open(),
      name: endpoint.name,
      ...story.scopeOption(endpoint),
      handler: ({ id }) => handled.push(id),
      onError() {},
    });
    for (const scope of endpoint.scopes) {
      const url = story.urlOf(scope);
      expect(await deliver(receiver, { id: "received é" }, { url })).toBe(200);
      expect(await deliver(receiver, { id: "receiving" }, { url })).toBe(503);
      expect(await deliver(receiver, { id: "new" }, { url })).toBe(200);
    }
    expect(handled).toEqual(endpoint.scopes.map(() => "new"));
  });

  test("Bottari's catch-up goes on from its position", async () => {
    const { clients, bottari, rows } = await providersAsTheyWere();
    const { dataSourceId } = bottari;
    const store = await open();
    const changes = await collect(
      clients.bottari.catchUp({ store, name: "búsqueda", dataSourceId, since: new Date(0) }),
    );
    expect(changes.filter(({ type }) => type === "upsert").map(({ id }) => id)).toEqual([rows.edited]);
  });

  test("FinchNode's catch-up goes on from its positions", async () => {
    const { clients } = await providersAsTheyWere();
    const changes = await collect(clients.finchnode.catchUp({ store: await open(), name: "búsqueda" }));
    expect(changes.map(summary).sort()).toEqual([
      `access_ended ${SUBJECTS.revoked}`,
      `upsert ${SUBJECTS.updated} rec_3`,
    ]);
  });
});

onFixtures(["SQLite", "PostgreSQL"], (open) => {
  describe.for(story.ENDPOINTS)("the inbox $name", (endpoint) => {
    const { name, scopes } = endpoint;

    async function setUp() {
      const inbox = createInbox({
        webhooks: webhooks(),
        store: await open(),
        name,
        ...story.scopeOption(endpoint),
        key: (event) => event.key,
        onError() {},
      });
      /** Gives what was handled for each tenant, in order. */
      async function drain() {
        const handled = new Map(scopes.map((scope) => [scope, []]));
        await inbox.drain((event, { scope, attempt, transaction }) =>
          transaction(() => handled.get(scope).push({ ...event, attempt })),
        );
        return [...handled.values()];
      }
      return { inbox, drain };
    }

    test("handles what was due, a key's events in order, and nothing else", async () => {
      const { inbox, drain } = await setUp();
      const count = scopes.length;
      expect(await inbox.status()).toMatchObject({ pending: 7 * count, running: 2 * count, dead: count });
      for (const events of await drain()) {
        expect(Object.fromEntries(events.map(({ id, attempt }) => [id, attempt]))).toEqual({
          lapsed: 2,
          second: 1,
          third: 1,
          "retry-now": 2,
          "pending é": 1,
          "pending-keyed": 1,
        });
        expect(events.map(({ text }) => text)).toEqual(Array(6).fill(TEXT));
        const line = events.filter(({ key }) => key === story.ORDER_KEY);
        expect(line.map(({ id }) => id)).toEqual(["lapsed", "second", "third"]);
      }
      expect(await inbox.status()).toMatchObject({ pending: 2 * count, running: count, dead: count });
    });

    test("still counts every id as seen, and puts a new event behind the holder of its key", async () => {
      const { inbox, drain } = await setUp();
      await drain();
      const again = ["handled é", "received é", "dead", "kept", "retry-later", "held", "second"].map(
        (id) => ({ id }),
      );
      for (const scope of scopes) {
        for (const event of [...again, { id: "new-behind", key: story.HELD_ORDER_KEY }, { id: "new" }]) {
          expect(await deliver(inbox, event, { url: story.urlOf(scope) })).toBe(200);
        }
      }
      for (const events of await drain()) expect(events.map(({ id }) => id)).toEqual(["new"]);
    });

    test("shows its failed and unrecognized events, and replays them", async () => {
      const { inbox, drain } = await setUp();
      await drain();
      expect(await collect(inbox.list("dead"))).toHaveLength(scopes.length);
      expect(await collect(inbox.list("unrecognized"))).toHaveLength(scopes.length);
      for (const scope of scopes) {
        const inspect = (id) => inbox.inspect({ id, scope });
        const failed = { scope, attempts: 1, event: { text: TEXT } };
        expect(await inspect("dead")).toMatchObject({
          ...failed,
          status: "dead",
          error: `Error: Refused ${TEXT}`,
        });
        const retrying = await inspect("retry-later");
        expect(retrying).toMatchObject({ ...failed, status: "pending", error: `Error: Failed ${TEXT}` });
        expect(Math.abs(Date.now() - retrying.receivedAt.getTime())).toBeLessThan(600_000);
        expect(await inspect("kept")).toMatchObject({
          status: "unrecognized",
          event: { payload: { text: TEXT } },
        });
        for (const id of ["dead", "kept"]) expect(await inbox.replay({ id, scope })).toBe(true);
      }
      for (const events of await drain()) expect(events.map(({ id }) => id).sort()).toEqual(["dead", "kept"]);
    });
  });

  async function setUpMirror(name) {
    const world = await providersAsTheyWere();
    const { clock, clients, bottari } = world;
    const source =
      name === "rows"
        ? clients.bottari.source({ dataSourceId: bottari.dataSourceId })
        : clients.finchnode.source();
    const applied = [];
    const { onError, entries } = errorLog();
    const apply = (changes) => void applied.push(...changes);
    const mirror = createMirror({ source, store: await open(), name, now: clock.now, apply, onError });
    /** Does all that is due after `ms`, and gives the changes. */
    async function changesAfter(ms) {
      clock.advance(ms);
      for (let passes = 0; passes < 20; passes++) {
        if ((await mirror.sync()).nextDueAt.getTime() > clock.now()) break;
      }
      expect(entries).toEqual([]);
      return applied.splice(0).map(summary).sort();
    }
    return { ...world, mirror, changesAfter };
  }

  test.for(["rows", "charts"])(
    "the mirror of %s knows that it is loaded, and that work is due",
    async (name) => {
      const { mirror, clock, lastSyncAt } = await setUpMirror(name);
      const status = await mirror.status();
      expect(status).toMatchObject({ lastCompleteAt: lastSyncAt, lastError: undefined });
      expect(status.lastComparedAt).toBeInstanceOf(Date);
      expect(status.nextDueAt.getTime()).toBeLessThanOrEqual(clock.now());
    },
  );

  test("Bottari's mirror acts on its wake-ups, and applies nothing again", async () => {
    const { changesAfter, rows } = await setUpMirror("rows");
    // Only the comparison that an event asked for can find the purged row today.
    expect(await changesAfter(0)).toEqual([`delete ${rows.purged}`, `upsert ${rows.edited}`]);
    expect(await changesAfter(2 * DAY_MS)).toEqual([]);
  });

  test("FinchNode's mirror acts on its wake-ups, and loads and applies nothing again", async () => {
    const { changesAfter, finchnode } = await setUpMirror("charts");
    const paths = [];
    finchnode.intercept(({ url }) => void paths.push(new URL(url).pathname));
    expect(await changesAfter(0)).toEqual([
      `access_ended ${SUBJECTS.revoked}`,
      `deletion_requested ${SUBJECTS.erasing}`,
      `upsert ${SUBJECTS.updated} rec_3`,
    ]);
    expect(paths).toContain(`/api/v1/users/${SUBJECTS.updated}/records/labs/changes`);
    expect(paths).not.toContain(`/api/v1/users/${SUBJECTS.steady}/records/labs`);
    expect(await changesAfter(2 * DAY_MS)).toEqual([]);
  });

  test("a deleted patient stays out until they consent again, and their request is applied once", async () => {
    const { changesAfter, finchnode, mirror, appliedDeletion } = await setUpMirror("charts");
    await changesAfter(0);
    const subject = SUBJECTS.erased;
    finchnode.putRecord({ subject, category: "labs", record: { id: "rec_3" } });
    await mirror.notify(finchnode.deliveries.at(-1).event);
    await mirror.notify(appliedDeletion);
    expect(await changesAfter(2 * DAY_MS)).toEqual([]);

    finchnode.grantConsent({ subject, categories: ["labs"] });
    await mirror.notify(finchnode.deliveries.at(-1).event);
    expect(await changesAfter(0)).toContain(`upsert ${subject} rec_3`);
  });
});
