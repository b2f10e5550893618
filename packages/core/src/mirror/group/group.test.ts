import { getEventListeners } from "node:events";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { DAY, MINUTE, start, workspace } from "../../../test/support/mirrors";
import { errorLog, gate, until } from "../../../test/support/provider";
import { onStores, openPool, TRANSACTIONAL, uniqueName } from "../../../test/support/stores";
import { createMirrorGroup, memoryStore } from "../..";
import { postgresStore } from "../../stores/postgres";
import { virtualClock } from "../../testing";

const id = "exampleDb001";

function setUp(scopes, store = memoryStore()) {
  const clock = virtualClock();
  const tenants = Object.fromEntries(scopes.map((scope) => [scope, workspace({ clock })]));
  for (const { simulator } of Object.values(tenants)) simulator.seedRows(2);
  const log = errorLog();
  const make = (more = {}) =>
    createMirrorGroup({
      store,
      name: "rows",
      now: clock.now,
      onError: log.onError,
      source: async (member) => tenants[member.scope].client().source({ dataSourceId: member.id }),
      ...("send" in more ? {} : { apply: (changes, _tx, { scope }) => tenants[scope].write(changes) }),
      ...more,
    });
  const addAll = () => Promise.all(scopes.map((scope) => make().add({ scope, id })));
  return { tenants, clock, log, store, make, addAll, group: make() };
}

onStores(TRANSACTIONAL, (create) => {
  test("members are stored, replicas share them, and each change is applied once", async () => {
    const { open } = await create();
    const scopes = ["a", "b/é", "c", "d", "e", "f"];
    const { tenants, make, addAll } = setUp(scopes, open());
    await addAll();
    await addAll();
    const applied = [];
    const apply = (changes, _tx, { scope }) =>
      applied.push(...changes.map((change) => `${scope} ${change.id}`));
    for (const _replica of [1, 2]) start(make({ store: open(), apply, concurrency: 2 }));
    await until(async () => expect((await make().status()).stale).toEqual([]));
    tenants.c.simulator.editRow("row-1", { title: "Edited" });
    await make().notify(tenants.c.lastEvent(), { scope: "c" });
    await until(() => expect(applied).toHaveLength(13));
    expect([new Set(applied).size, applied.at(-1)]).toEqual([12, "c row-1"]);
  });

  test("remove can pass deletes, leaves nothing behind, and spares the other tenants", async () => {
    const store = (await create()).open();
    const { tenants, group, addAll } = setUp(["a", "ab", "c"], store);
    await addAll();
    await group.sync();
    await group.remove({ scope: "a", deleteRows: true });
    await group.remove({ scope: "c", id });
    expect(Object.values(tenants).map(({ copy }) => copy.size)).toEqual([0, 2, 2]);
    tenants.a.simulator.createRow();
    await group.notify(tenants.a.lastEvent(), { scope: "a" });
    const keys = (await store.listState("", "", 1000)).map(({ key }) => key);
    expect(keys.filter((key) => !key.includes("/ab/"))).toEqual([]);
    expect([
      await group.statusOf({ scope: "a", id }),
      (await group.statusOf({ scope: "ab", id })).lastCompleteAt,
    ]).toEqual([undefined, expect.any(Date)]);
  });
});

test("a member that is added to a running group is loaded without waiting for a poll", async () => {
  const store = memoryStore();
  const { tenants, group } = setUp(["first", "while listing", "while idle"], store);
  const { listState } = store;
  const hasLoaded = (scope) => until(() => expect(tenants[scope].copy.size).toBe(2));
  let isListed = false;
  store.listState = async (prefix, ...rest) => {
    const entries = await listState(prefix, ...rest);
    if (!isListed && prefix.endsWith("/due/")) {
      isListed = true;
      await group.add({ scope: "while listing", id });
    }
    return entries;
  };
  await group.add({ scope: "first", id });
  start(group, DAY);
  await hasLoaded("while listing");
  await group.add({ scope: "while idle", id });
  await hasLoaded("while idle");
});

test("an event wakes only the source that it concerns", async () => {
  const { tenants, group, addAll, make } = setUp(["a", "b"]);
  const other = tenants.a.simulator.addDataSource();
  await addAll();
  await group.add({ scope: "a", id: other });
  await group.sync();
  tenants.a.simulator.createRow({ dataSourceId: other });
  await group.notify(tenants.a.lastEvent(), { scope: "a" });
  const source = vi.fn((member) => tenants[member.scope].client().source({ dataSourceId: member.id }));
  expect(await make({ source }).sync()).toMatchObject({ outcome: "complete", applied: 1 });
  expect(source.mock.calls).toEqual([[{ scope: "a", id: other }]]);
  await expect(group.notify(tenants.a.lastEvent(), {})).rejects.toThrow("`scope`");
});

test("a revoked token, a source function that throws and a 429 each affect only their own tenant", async () => {
  const { tenants, group, addAll, log, clock, make } = setUp(["revoked", "limited", "sound"]);
  await addAll();
  await group.add({ scope: "unknown", id });
  tenants.revoked.simulator.intercept(() => new Response("{}", { status: 401 }));
  tenants.limited.simulator.intercept(
    () => new Response("{}", { status: 429, headers: { "retry-after": "60" } }),
  );
  expect(await group.sync()).toMatchObject({ outcome: "complete", applied: 2 });
  expect(log.entries.map(({ scope, sourceId }) => `${scope} ${sourceId}`).sort()).toEqual(
    ["limited", "revoked", "unknown"].map((scope) => `${scope} ${id}`),
  );
  const { stale, failing } = await group.status();
  expect(stale.map(({ scope }) => scope)).toEqual(["limited", "revoked", "unknown"]);
  expect(failing).toMatchObject([
    { scope: "revoked", code: "api_error" },
    { scope: "unknown", code: "unknown", message: "TypeError" },
  ]);

  // The tenant's other sources wait too, on any replica.
  const { simulator } = tenants.limited;
  await group.add({ scope: "limited", id: simulator.addDataSource() });
  await make().sync();
  expect(simulator.requestCount()).toBe(1);
  for (const scope of ["revoked", "limited"]) tenants[scope].simulator.intercept(undefined);
  await group.remove({ scope: "unknown", deleteRows: true });
  clock.advance(MINUTE);
  await group.sync();
  expect(await group.status()).toMatchObject({ stale: [], failing: [] });
  clock.advance(20 * MINUTE);
  expect((await group.status({ limit: 2 })).stale).toHaveLength(2);
});

test("a tenant with many sources does not keep another waiting, and concurrency is bounded", async () => {
  const { tenants, group, make } = setUp(["big", "small", "third"]);
  for (let count = 0; count < 30; count++)
    await group.add({ scope: "big", id: tenants.big.simulator.addDataSource() });
  for (const scope of ["small", "third"]) await group.add({ scope, id });
  const order = [];
  let [open, most] = [0, 0];
  for (const [scope, { simulator }] of Object.entries(tenants)) {
    simulator.intercept(async () => {
      order.push(scope);
      most = Math.max(most, ++open);
      await new Promise((resolve) => setTimeout(resolve, 5));
      open--;
    });
  }
  await make({ concurrency: 2 }).sync();
  expect(most).toBe(2);
  expect(Math.max(order.indexOf("small"), order.indexOf("third"))).toBeLessThan(8);
});

test("a load that has the only place holds up no event, gives way to another load, and can be removed", async () => {
  const { tenants, group, make, store } = setUp(["huge", "small", "late"]);
  await group.add({ scope: "small", id });
  await group.sync();
  tenants.huge.simulator.seedRows(30_000);
  const loading = gate();
  tenants.huge.simulator.intercept(
    () => loading.open() ?? new Promise((resolve) => setTimeout(resolve, 200)),
  );
  await group.add({ scope: "huge", id });
  start(make({ concurrency: 1 }));
  await loading.opened;
  tenants.small.simulator.createRow();
  await group.notify(tenants.small.lastEvent(), { scope: "small" });
  await group.add({ scope: "late", id });
  await until(() => expect([tenants.small.copy.size, tenants.late.copy.size]).toEqual([3, 2]));
  expect((await group.statusOf({ scope: "huge", id })).load).toBeDefined();
  await group.remove({ scope: "huge", deleteRows: true });
  expect(tenants.huge.copy.size).toBe(0);
  expect((await store.listState("", "", 1000)).filter(({ key }) => key.includes("huge"))).toEqual([]);
});

test("an event's second read does not wait behind a backlog of loads", async () => {
  const { tenants, group, make, clock } = setUp(["quick", "slow"]);
  await group.add({ scope: "quick", id });
  await group.sync();
  const { simulator, lastEvent, copy } = tenants.quick;
  simulator.editRow("row-1");
  await group.notify(lastEvent(), { scope: "quick" });
  await group.sync();
  // It shows only after the first read, as a late write does.
  simulator.createRow();
  const loading = gate();
  tenants.slow.simulator.intercept(() => new Promise(() => loading.open()));
  await group.add({ scope: "slow", id });
  start(make({ concurrency: 1 }));
  await loading.opened;
  clock.advance(MINUTE);
  await until(() => expect(copy.size).toBe(3));
});

test("many turns at once put one listener on the caller's signal, since Node warns of more than ten", async () => {
  const { tenants, make, addAll } = setUp([..."abcdefghijkl"]);
  await addAll();
  let reading = 0;
  for (const { simulator } of Object.values(tenants)) simulator.intercept(() => new Promise(() => reading++));
  const stopping = new AbortController();
  const running = make({ concurrency: 12 }).run({ signal: stopping.signal });
  await until(() => expect(reading).toBe(12));
  const listeners = getEventListeners(stopping.signal, "abort").length;
  stopping.abort();
  await running;
  expect(listeners).toBe(1);
});

test("a removal whose deletes are refused is finished later, and bars adding meanwhile", async () => {
  const { tenants, group, make, addAll, clock } = setUp(["a"]);
  await addAll();
  await group.sync();
  const send = () => Promise.reject(new Error("down"));
  await expect(make({ send }).remove({ scope: "a", deleteRows: true })).rejects.toThrow("down");
  await expect(group.add({ scope: "a", id })).rejects.toMatchObject({ code: "in_progress" });
  await expect(group.remove({ scope: "a", id: undefined })).rejects.toThrow("`id`");
  clock.advance(MINUTE);
  const reasons = [];
  await make({
    send: (changes, _context, member) => reasons.push(member.scope, ...changes.map(({ reason }) => reason)),
  }).sync();
  expect(reasons).toEqual(["a", "source_removed", "source_removed"]);
  await group.add({ scope: "a", id });
  expect((await group.sync()).applied).toBe(tenants.a.copy.size);
});

test("a row whose delete is refused is named, and keeps no other row in the copy", async () => {
  const { tenants, group, make, addAll, clock } = setUp(["a"]);
  const { simulator, write, copy } = tenants.a;
  simulator.seedRows(20);
  await addAll();
  await group.sync();
  function apply(changes) {
    if (changes.some((change) => change.id === "row-7")) throw new Error("private");
    write(changes);
  }
  await expect(make({ apply }).remove({ scope: "a", deleteRows: true })).rejects.toThrow("private");
  expect([...copy.keys()]).toEqual(["row-7"]);
  expect((await group.status()).failing).toMatchObject([
    { code: "change_refused", message: expect.stringContaining("row-7") },
  ]);
  clock.advance(MINUTE);
  await group.sync();
  expect([copy.size, await group.statusOf({ scope: "a", id })]).toEqual([0, undefined]);
});

test("a long run of refused rows, which looks like an outage, does not keep the rows behind it for good", async () => {
  const { tenants, group, make, addAll, clock } = setUp(["a"]);
  const { simulator, write, copy } = tenants.a;
  simulator.seedRows(48);
  await addAll();
  await group.sync();
  const refused = [...copy.keys()].sort().slice(0, 30);
  const refusing = make({
    apply(changes) {
      if (changes.some((change) => refused.includes(change.id))) throw new Error("private");
      write(changes);
    },
  });
  await expect(refusing.remove({ scope: "a", deleteRows: true })).rejects.toThrow("private");
  expect(copy.size).toBe(50);
  for (const _retry of [1, 2]) {
    clock.advance(MINUTE);
    await refusing.sync();
  }
  expect([...copy.keys()].sort()).toEqual(refused);
});

test.for([
  [{}, 0],
  [{ deleteRows: false }, 2],
])("a removal with %o that follows an unfinished `deleteRows` leaves %i rows", async ([again, left]) => {
  const { tenants, group, make, addAll } = setUp(["a"]);
  await addAll();
  await group.sync();
  const send = () => Promise.reject(new Error("down"));
  await expect(make({ send }).remove({ scope: "a", deleteRows: true })).rejects.toThrow("down");
  await group.remove({ scope: "a", ...again });
  expect(tenants.a.copy.size).toBe(left);
});

test("a `source` that never answers fails its member, and frees its place", async () => {
  const { tenants, make, addAll } = setUp(["hung"]);
  await addAll();
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const asked = gate();
  const syncing = make({ source: () => new Promise(() => asked.open()) }).sync();
  await asked.opened;
  await vi.advanceTimersByTimeAsync(10_000);
  vi.useRealTimers();
  await syncing;
  expect([tenants.hung.copy.size, (await make().status()).failing]).toMatchObject([
    0,
    [{ code: "handler_timeout", message: expect.stringContaining("`source`") }],
  ]);
});

test("a member that is pointed at other data fails by name, and its rows stay", async () => {
  const { tenants, group, make, addAll, clock } = setUp(["a"]);
  const { simulator, client, copy } = tenants.a;
  await addAll();
  await group.sync();
  const other = simulator.addDataSource();
  simulator.createRow({ dataSourceId: other });
  clock.advance(2 * DAY);
  const pointed = make({ source: () => client().source({ dataSourceId: other }) });
  await pointed.sync();
  expect((await group.status()).failing).toMatchObject([{ code: "invalid_option" }]);
  await expect(pointed.remove({ scope: "a", deleteRows: true })).rejects.toThrow("other data");
  expect([...copy.keys()].sort()).toEqual(["row-1", "row-2"]);
});

test("sync keeps to its budget, and the next call goes on", async () => {
  const { tenants, group, addAll } = setUp(["a"]);
  const { simulator, copy } = tenants.a;
  simulator.seedRows(500);
  await addAll();
  simulator.intercept(() => simulator.requestCount() > 2 && new Promise(() => {}));
  expect((await group.sync({ budgetMs: 500 })).outcome).toBe("out_of_time");
  simulator.intercept(undefined);
  await group.sync();
  expect(copy.size).toBe(502);
});

/** A group with one FinchNode tenant. Set `broken` to "source" or "send" to make that throw. */
async function setUpClinic(simulatorOptions = {}) {
  const simulator = finchnodeSimulator(simulatorOptions);
  simulator.deliverTo(() => new Response());
  const { apiKey, fetch, clock } = simulator;
  const client = () =>
    finchnodeClient({ apiKey: clinic.apiKey, fetch, clock, baseUrl: "http://localhost/api/v1" });
  const unless = (part, value) => {
    if (clinic.broken === part) throw new Error(part);
    return value;
  };
  const group = createMirrorGroup({
    store: memoryStore(),
    name: "charts",
    now: clock.now,
    onError() {},
    source: () => unless("source", client().source()),
    async send(changes) {
      await clinic.onSend?.();
      clinic.types.push(...unless("send", changes).map(({ type }) => type));
    },
  });
  const clinic = {
    simulator,
    clock,
    group,
    apiKey,
    broken: "",
    onSend: undefined,
    types: [],
    requestDeletion(grant = simulator.grantConsent({ categories: ["labs"] })) {
      simulator.requestDeletion({ subject: grant.subject });
      const { event } = simulator.deliveries.findLast((each) => each.event.type === "deletion.requested");
      return group.notify(event, { scope: "clinic" });
    },
  };
  await group.add({ scope: "clinic", id: "all" });
  return clinic;
}

test("a FinchNode tenant's deletion request is applied while its rate limit holds", async () => {
  const { simulator, group, types, requestDeletion } = await setUpClinic();
  simulator.intercept(() => new Response("{}", { status: 429, headers: { "retry-after": "60" } }));
  await group.sync();
  await requestDeletion();
  await group.sync();
  expect([types, simulator.requestCount()]).toEqual([["deletion_requested"], 1]);
});

test.for(["no replica runs", "source", "send"])(
  "status gives the age of the oldest deletion that is stuck: %s",
  async (broken) => {
    const clinic = await setUpClinic();
    const { group, clock, requestDeletion } = clinic;
    await group.sync();
    await requestDeletion();
    const firstAt = clock.now();
    clock.advance(MINUTE);
    await requestDeletion();
    clinic.broken = broken;
    if (broken !== "no replica runs") await group.sync();
    clock.advance(9 * MINUTE);
    expect((await group.status()).oldestDeletionMs).toBe(clock.now() - firstAt);
    clinic.broken = "";
    await group.sync();
    expect((await group.status()).oldestDeletionMs).toBeUndefined();
  },
);

test("deletions that keep coming, and are applied, do not look like an old one", async () => {
  const clinic = await setUpClinic();
  const { group, clock, requestDeletion } = clinic;
  await requestDeletion();
  clock.advance(10 * MINUTE);
  const stopping = new AbortController();
  clinic.onSend = () => requestDeletion().then(() => stopping.abort());
  await group.sync({ signal: stopping.signal });
  expect((await group.status()).oldestDeletionMs).toBeLessThan(MINUTE);
});

test.for(["unread", "refused before"])("remove first applies a deletion request that is %s", async (how) => {
  const clinic = await setUpClinic();
  const { simulator, group, clock, types, requestDeletion } = clinic;
  await group.sync();
  await requestDeletion();
  if (how === "refused before") {
    clinic.broken = "send";
    await group.sync();
    await expect(group.remove({ scope: "clinic" })).rejects.toMatchObject({ code: "change_refused" });
    clinic.broken = "";
    clock.advance(MINUTE);
  }
  const requests = simulator.requestCount();
  await group.remove({ scope: "clinic" });
  expect([types, simulator.requestCount()]).toEqual([["deletion_requested"], requests]);
});

test.for(["stuck", "running"])(
  "a deletion request that comes while a removal is %s is applied",
  async (how) => {
    const clinic = await setUpClinic();
    const { simulator, group, clock, types, requestDeletion } = clinic;
    simulator.putRecord({
      subject: simulator.grantConsent({ categories: ["labs"] }).subject,
      category: "labs",
    });
    await group.sync();
    if (how === "stuck") {
      clinic.broken = "send";
      await expect(group.remove({ scope: "clinic", deleteRows: true })).rejects.toThrow();
      await requestDeletion();
      clinic.broken = "";
      clock.advance(MINUTE);
    } else {
      clinic.onSend = vi.fn().mockImplementationOnce(() => requestDeletion());
    }
    await group.remove({ scope: "clinic", deleteRows: true });
    expect(types.slice(2).sort()).toEqual(["delete", "deletion_requested"]);
  },
);

test("a deletion request that is refused keeps no other subject's rows, and outlives their removal", async () => {
  const clinic = await setUpClinic();
  const { simulator, group, clock, types, requestDeletion } = clinic;
  simulator.putRecord({
    subject: simulator.grantConsent({ categories: ["labs"] }).subject,
    category: "labs",
  });
  await group.sync();
  await requestDeletion();
  clinic.onSend = vi.fn().mockRejectedValueOnce(new Error("Not now"));
  await expect(group.remove({ scope: "clinic", deleteRows: true })).rejects.toMatchObject({
    code: "change_refused",
  });
  clock.advance(MINUTE);
  await group.sync();
  expect(types.slice(2)).toEqual(["delete", "deletion_requested"]);
});

test("a member whose key becomes a function is still the same member", async () => {
  const clinic = await setUpClinic();
  const { simulator, group, types, requestDeletion } = clinic;
  simulator.putRecord({
    subject: simulator.grantConsent({ categories: ["labs"] }).subject,
    category: "labs",
  });
  await group.sync();
  clinic.apiKey = async () => simulator.apiKey;
  await requestDeletion();
  await group.sync();
  expect(types.at(-1)).toBe("deletion_requested");
});

test("a large source that is checked as fast as its limit allows is not stale, until it stops", async () => {
  const { simulator, group, clock } = await setUpClinic({ requestsPerMinute: 20 });
  for (let count = 0; count < 40; count++) simulator.grantConsent();
  const runFor = async (ms, afterEach = async () => {}) => {
    for (const endAt = clock.now() + ms; clock.now() < endAt; await afterEach())
      clock.advance(Math.max(0, (await group.sync()).nextDueAt - clock.now()));
  };
  await runFor(90 * MINUTE);
  await runFor(8 * 60 * MINUTE, async () => expect((await group.status()).stale).toEqual([]));
  const { lastCompleteAt } = await group.statusOf({ scope: "clinic", id: "all" });
  expect(clock.now() - lastCompleteAt).toBeGreaterThan(60 * MINUTE);
  clock.advance(30 * MINUTE);
  expect((await group.status()).stale).toEqual([{ scope: "clinic", id: "all", lastCompleteAt }]);
});

test("a new member does not hide how long the others have been due", async () => {
  const { group, clock } = setUp(["old", "new"]);
  await group.add({ scope: "old", id });
  const { nextDueAt } = await group.sync();
  clock.advance(60 * MINUTE);
  await group.add({ scope: "new", id });
  expect((await group.status()).nextDueAt).toEqual(nextDueAt);
});

test.skipIf(!inject("postgresUrl"))(
  "an `apply` that idles too long is told of `idleTimeoutMs`, and holds up only its own tenant",
  async () => {
    const store = postgresStore(openPool(), { schema: uniqueName(), idleTimeoutMs: 500 });
    const { tenants, group, make, addAll } = setUp(["slow", "sound"], store);
    await addAll();
    async function apply(changes, _tx, { scope }) {
      if (scope === "slow") await new Promise((resolve) => setTimeout(resolve, 1000));
      else tenants[scope].write(changes);
    }
    expect(await make({ apply, concurrency: 1 }).sync()).toMatchObject({ outcome: "complete", applied: 2 });
    expect((await group.status()).failing).toMatchObject([
      { scope: "slow", message: expect.stringContaining("idleTimeoutMs") },
    ]);
  },
);

onStores(["SQLite"], (create) => {
  test("an async apply is refused before it starts", async () => {
    const { make, addAll, log } = setUp(["a"], (await create()).open());
    await addAll();
    let started = false;
    const apply = async () => {
      started = true;
    };
    await make({ apply }).sync();
    expect([started, log.codes()[0]]).toEqual([false, "transaction_misused"]);
  });
});
