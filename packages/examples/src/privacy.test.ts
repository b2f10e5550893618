import { inspect } from "node:util";
import { bottariClient, bottariWebhooks } from "@hooks/bottari";
import { bottariEvent, signBottari } from "@hooks/bottari/testing";
import {
  createInbox,
  createMirror,
  createMirrorGroup,
  createReceiver,
  inBatches,
  memoryStore,
} from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { serveOnLoopback } from "@hooks/core/testing";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import { finchnodeEvent, finchnodeSimulator, signFinchnode } from "@hooks/finchnode/testing";
import { afterEach, beforeEach, describe, expect, inject, onTestFinished, test, vi } from "vitest";
import { openPool, uniqueName } from "../../core/test/support/stores";
import { telemetry } from "../../core/test/support/telemetry";

// The marker is in every payload, secret and key. All that the SDK shows to the outside goes into `shown`.
const MARKER = "zzmarkerzz";
const secret = `whsec_${MARKER}`;
let shown = [];
let observer = [];
let exported = telemetry();
const show = (value) => shown.push(inspect(value, { depth: 20, showHidden: true, getters: true }));
const codes = () => [...new Set(shown.join().match(/(?<=code: ')\w+/g))].sort();
const throwMarker = () => {
  throw new Error(MARKER, { cause: MARKER });
};

async function force(action) {
  await expect(
    (async () => action())().catch((error) => Promise.reject(show(error) && error)),
  ).rejects.toMatchObject({ name: "HooksError" });
}

beforeEach(() => {
  shown = [];
  exported = telemetry();
  const wrap = (work, run) => run().then((failure) => show([work, failure]));
  observer = [exported.observer, { onFact: show, wrap }];
  vi.spyOn(console, "error").mockImplementation((...line) => show(line));
});

afterEach(async () => {
  for (const { name, attributes, events, links, status } of exported.spans())
    show({ name, attributes, events, links, status });
  for (const metric of await exported.metrics()) show(metric);
  vi.restoreAllMocks();
  expect(shown.filter((text) => text.includes(MARKER))).toEqual([]);
});

const post = (init) => new Request("http://localhost/", { method: "POST", ...init });

describe.each([
  ["Bottari", bottariWebhooks, signBottari, () => ({ ...bottariEvent("page.created"), note: MARKER })],
  [
    "FinchNode",
    finchnodeWebhooks,
    signFinchnode,
    () => finchnodeEvent("sync.failed", { data: { subject: MARKER } }),
  ],
])("%s", (_name, makeWebhooks, sign, event) => {
  test("refusals", async () => {
    for (const bad of [`"${secret}"`, [secret, ""], { secret }])
      await force(() => makeWebhooks({ secret: bad }));
    const good = await sign(event(), { secret });
    const signatureHeader = Object.keys(good.headers).find((name) => /signature/i.test(name));
    const cases = [
      [secret, { ...good, headers: {} }],
      [secret, { ...good, headers: { [signatureHeader]: MARKER } }],
      [secret, { ...good, headers: { ...good.headers, "content-encoding": MARKER } }],
      [`${secret}2`, good],
      [throwMarker, good],
      [() => `'${secret}'`, good],
      [secret, await sign(`{${MARKER}`, { secret })],
      [secret, await sign(`{"note":"${MARKER}"}`, { secret })],
      [secret, await sign(`{"verification_token":"${MARKER}"}`, { secret })],
    ];
    for (const [source, delivery] of cases) {
      const webhooks = makeWebhooks({ secret: source });
      await force(() => webhooks.verify(delivery));
      const receiver = createReceiver({ webhooks, store: memoryStore(), observer, handler() {} });
      show([webhooks, receiver, await (await receiver.fetch(post(delivery))).text()]);
    }
    await force(() => makeWebhooks({ secret }).verify({ ...good, body: JSON.parse(good.body) }));
    expect(codes()).toEqual(
      expect.arrayContaining([
        "body_compressed",
        "body_not_raw",
        "event_id_missing",
        "invalid_secret",
        "secret_unavailable",
        "signature_malformed",
        "signature_mismatch",
        "signature_missing",
      ]),
    );
  });

  test("failing handlers, scopes and keys, unrecognized events and dead letters", async () => {
    const webhooks = makeWebhooks({ secret });
    const inbox = createInbox({ webhooks, store: memoryStore(), observer, maxAttempts: 1, key: throwMarker });
    const endpoints = [
      inbox,
      createReceiver({ webhooks, store: memoryStore(), observer, handler: throwMarker }),
      createReceiver({ webhooks, store: memoryStore(), observer, handler: () => Promise.reject(MARKER) }),
      createReceiver({ webhooks, store: memoryStore(), observer, handler: () => JSON.parse(MARKER) }),
      createReceiver({ webhooks, store: memoryStore(), observer, handler() {}, scope: throwMarker }),
      createReceiver({ webhooks, store: memoryStore(), observer, handler() {}, maxBodyBytes: 10 }),
      createReceiver({
        webhooks,
        store: memoryStore(),
        observer,
        handler: throwMarker,
        onError: throwMarker,
      }),
    ];
    for (const endpoint of endpoints) {
      for (const sent of [event(), { ...event(), type: MARKER }, { ...event(), id: MARKER.repeat(300) }]) {
        show([endpoint, await (await endpoint.fetch(post(await sign(sent, { secret })))).text()]);
      }
    }
    show([await inbox.drain(throwMarker), await inbox.status()]);
    await inbox.fetch(post(await sign(event(), { secret })));
    await inbox.fetch(post(await sign(event(), { secret })));
    await inbox.drain(inBatches(throwMarker));
    expect(exported.spans("process").some(({ links }) => links.length === 2)).toBe(true);
    for (const kind of ["handler", "unrecognized", "dead_letter", "refused"])
      expect(shown.join()).toContain(`" ${kind}: `);
  });
});

test.skipIf(!inject("postgresUrl"))("a database error that quotes the failing row", async () => {
  const [pool, schema] = [openPool(), uniqueName()];
  const inbox = createInbox({
    webhooks: finchnodeWebhooks({ secret }),
    store: postgresStore(pool, { schema }),
    onError: (error) => show(error),
  });
  await inbox.status();
  await pool.query(`ALTER TABLE ${schema}.claims ADD CHECK (false)`);
  await inbox.fetch(post(await signFinchnode(finchnodeEvent("sync.failed", { id: MARKER }), { secret })));
  expect(codes()).toEqual(["store_unavailable"]);
});

describe.each([
  ["Bottari", (token, options) => bottariClient({ token, ...options }), { dataSourceId: "db" }],
  ["FinchNode", (apiKey, options) => finchnodeClient({ apiKey, ...options }), {}],
])("%s's client", (_name, makeClient, feed) => {
  const key = `ck_test_${MARKER}`;
  const first = (client) => client.catchUp(feed)[Symbol.asyncIterator]().next();

  test("bad keys and bad answers", async () => {
    let answer = throwMarker;
    const server = await serveOnLoopback(() => answer());
    onTestFinished(server.close);
    const options = { baseUrl: server.url, maxRetries: 0, observer };
    for (const bad of [`${key}\n${key}`, `${key}é`, `"${key}"`, throwMarker])
      await force(() => first(makeClient(bad, options)));
    await force(() => makeClient(key, { baseUrl: `http://user:${MARKER}@localhost` }));
    await force(() => first(makeClient(key, { ...options, fetch: throwMarker })));
    const echo = { code: key, message: key };
    const answers = [
      throwMarker,
      () => new Response(MARKER),
      () => Response.json({ [MARKER]: MARKER, results: MARKER, data: MARKER }),
      ...[302, 400, 401, 429, 500].map(
        (status) => () =>
          Response.json({ ...echo, error: echo }, { status, headers: { location: `/${MARKER}` } }),
      ),
    ];
    for (answer of answers) {
      const client = makeClient(key, options);
      await force(() => first(client));
      const store = memoryStore();
      const mirror = createMirror({
        source: makeClient(key, options).source(feed),
        store,
        name: "a",
        observer,
        apply() {},
      });
      show(await mirror.sync().catch((error) => error));
      expect((await mirror.status()).lastError).toBeDefined();
      show([client, client.catchUp(feed), mirror, await mirror.status(), await store.listState("", "", 100)]);
    }
    expect(await exported.value("hooks.api.request.duration", { "error.type": "401" })).toBeGreaterThan(0);
    expect(codes()).toEqual([
      "api_error",
      "api_unreachable",
      "api_unreadable",
      "invalid_option",
      "invalid_token",
      "rate_limited",
    ]);
  });
});

test("a subject is in no fact, span or metric of a mirror, a group or their client", async () => {
  const finchnode = finchnodeSimulator();
  const { apiKey, fetch, clock } = finchnode;
  finchnode.deliverTo(() => new Response());
  const grant = finchnode.grantConsent({ subject: `u_${MARKER}`, categories: ["labs"] });
  finchnode.putRecord({ subject: grant.subject, category: "labs", record: { name: MARKER } });
  const client = finchnodeClient({ apiKey, fetch, clock, observer, baseUrl: "http://localhost/api/v1" });
  const apply = vi.fn();
  // These errors do name the subject, which is why observers get no messages.
  const errors = [];
  const onError = (error) => errors.push(error.message);
  const options = { store: memoryStore(), now: clock.now, apply, observer, onError };
  const mirror = createMirror({ ...options, name: "lone", source: client.source() });
  const group = createMirrorGroup({ ...options, name: "group", source: () => client.source() });
  await group.add({ scope: "clinic", id: "charts" });

  async function failThenSucceed() {
    for (const write of [throwMarker, () => {}]) {
      apply.mockImplementation(write);
      clock.advance(600_000);
      await Promise.allSettled([mirror.sync(), group.sync()]);
      for (const metric of await exported.metrics()) show(metric);
    }
  }
  await failThenSucceed();
  for (const end of [finchnode.revokeConsent, finchnode.requestDeletion]) {
    end(grant);
    const { event } = finchnode.deliveries.at(-1);
    await Promise.all([mirror.notify(event), group.notify(event, { scope: "clinic" })]);
    await failThenSucceed();
  }
  expect(errors.join()).toContain(grant.subject);
  for (const type of ["applied", "deletion_applied", "task_failed", "request", "error", "mirror"])
    expect(shown.join()).toContain(`type: '${type}'`);
  for (const name of ["mirror lone", "mirror group", "GET finchnode"])
    expect(exported.spans(name)).not.toEqual([]);
});
