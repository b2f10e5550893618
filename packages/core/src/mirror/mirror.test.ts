import { setTimeout as sleep } from "node:timers/promises";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { describe, expect, inject, onTestFinished, test, vi } from "vitest";
import { DAY, MINUTE, start, workspace } from "../../test/support/mirrors";
import { errorLog, gate, until, withoutRenewals } from "../../test/support/provider";
import { DATABASES, onStores, openPool, TRANSACTIONAL, uniqueName } from "../../test/support/stores";
import { dyingStore } from "../../test/support/unreliable";
import { createMirror, memoryStore } from "..";
import { postgresStore } from "../stores/postgres";

function setUp(store = memoryStore(), rows = 2) {
  const world = workspace();
  const { simulator } = world;
  const { clock, dataSourceId } = simulator;
  simulator.seedRows(rows);
  const log = errorLog();
  const make = (more = {}) =>
    createMirror({
      source: world.client().source({ dataSourceId }),
      store,
      name: "copy",
      now: clock.now,
      onError: log.onError,
      ...("send" in more ? {} : { apply: world.write }),
      ...more,
    });
  return { ...world, clock, log, make, mirror: make() };
}

const refusing = (write, isRefused) => (changes) => {
  if (changes.some(isRefused)) throw new Error("private");
  write(changes);
};

onStores(TRANSACTIONAL, (create) => {
  test("loads, applies only what changed, and finds vanished rows at the next comparison", async () => {
    const { simulator, clock, mirror, copy, titles } = setUp((await create()).open());
    expect(await mirror.sync()).toEqual({
      outcome: "complete",
      applied: 2,
      nextDueAt: new Date(clock.now() + 5 * MINUTE),
    });
    simulator.editRow("row-1", { title: "Edited" });
    simulator.purgeRow("row-2");
    expect((await mirror.sync()).applied).toBe(1);
    clock.advance(DAY);
    expect((await mirror.sync()).applied).toBe(1);
    expect(copy).toEqual(titles());
  });

  test("an event outlives its process, and one that comes during a read causes another", async () => {
    const { simulator, mirror, make, lastEvent, copy } = setUp((await create()).open());
    await mirror.sync();
    simulator.editRow("row-1", { title: "First" });
    await Promise.all(Array.from({ length: 100 }, () => make().notify(lastEvent())));
    const requests = simulator.requestCount();
    const apply = vi.fn(([{ row }]) => copy.set(row.id, row.properties.Name.title[0].plain_text));
    const onProgress = vi.fn().mockImplementationOnce(async () => {
      simulator.editRow("row-1", { title: "Second" });
      await make().notify(lastEvent());
    });
    const source = workspace()
      .client({ fetch: simulator.fetch })
      .source({ dataSourceId: simulator.dataSourceId, onProgress });
    await make({ source, apply }).sync();
    expect([copy.get("row-1"), simulator.requestCount() - requests]).toEqual(["Second", 2]);
  });

  test("there is one writer, and one that stalled past its lease applies nothing", async () => {
    const store = (await create()).open();
    const { simulator, mirror, make } = setUp(store);
    const [reading, wake] = [gate(), gate()];
    simulator.intercept(vi.fn().mockImplementationOnce(() => reading.open() ?? wake.opened));
    const apply = vi.fn();
    const stalled = make({ store: withoutRenewals(store), leaseMs: 1000, apply }).sync();
    stalled.catch(() => {});
    await reading.opened;
    expect(await mirror.sync()).toMatchObject({ outcome: "busy" });
    await until(async () => expect(await mirror.sync()).toMatchObject({ outcome: "complete", applied: 2 }));
    wake.open();
    await expect(stalled).rejects.toMatchObject({ code: "lease_lost" });
    expect(apply).not.toHaveBeenCalled();
  });
});

onStores(DATABASES, (create) => {
  test("a refused row rolls back and waits alone, and every other is written once", async () => {
    const { open, table } = await create();
    const { make, clock, log } = setUp(open(), 5);
    const failure = new Error("private");
    let refused = "row-3";
    const check = (changes) => {
      if (changes.some(({ id }) => id === refused)) throw failure;
    };
    const mirror = make({
      apply(changes, tx) {
        const inserts = changes.map(({ id }) => table.insert(tx, id));
        return inserts[0] instanceof Promise
          ? Promise.all(inserts).then(() => check(changes))
          : check(changes);
      },
    });
    const counts = () => Promise.all([1, 2, 3, 4, 5].map((number) => table.count(`row-${number}`)));
    await expect(mirror.sync()).rejects.toBe(failure);
    expect(await counts()).toEqual([1, 1, 0, 1, 1]);
    const status = await mirror.status();
    expect(status).toMatchObject({
      lastCompleteAt: undefined,
      failingCount: 1,
      failing: [{ about: { id: "row-3" }, code: "change_refused", attempts: 1 }],
    });
    expect(JSON.stringify(status)).not.toContain("private");
    expect(log.entries[0].error.message).toContain("row-3");
    refused = "";
    clock.advance(2000);
    await mirror.sync();
    expect(await counts()).toEqual([1, 1, 1, 1, 1]);
    expect(await mirror.status()).toMatchObject({ lastCompleteAt: expect.any(Date), failing: [] });
  });
});

describe("a change that is set aside", () => {
  test("is retried with backoff", async () => {
    const { make, write, clock } = setUp();
    const mirror = make({ apply: refusing(write, ({ id }) => id === "row-1") });
    for (const atLeastMs of [1000, 2000, 4000]) {
      await expect(mirror.sync()).rejects.toThrow("private");
      const waitMs = (await mirror.status()).nextDueAt - clock.now();
      expect(waitMs).toSatisfy((ms) => ms >= atLeastMs && ms < 2 * atLeastMs);
      clock.advance(waitMs);
    }
  });

  test("is dropped when the row changes again, so that an old delete cannot undo a restore", async () => {
    const { make, write, simulator, lastEvent, clock, copy, titles } = setUp();
    let isRefusing = true;
    const mirror = make({ apply: refusing(write, ({ type }) => isRefusing && type === "delete") });
    await mirror.sync();
    simulator.trashRow("row-1");
    await expect(mirror.sync()).rejects.toThrow("private");
    simulator.restoreRow("row-1");
    simulator.editRow("row-1", { title: "Back" });
    await mirror.notify(lastEvent());
    await mirror.sync();
    isRefusing = false;
    clock.advance(MINUTE);
    await mirror.sync();
    expect([copy, (await mirror.status()).failing]).toEqual([titles(), []]);
  });

  test.each(["delete", "upsert"])(
    "does not hide a restore that left the row's time alone (a refused %s)",
    async (refusedType) => {
      const { make, write, simulator, lastEvent, clock, copy, titles } = setUp();
      let isRefusing = false;
      const mirror = make({ apply: refusing(write, ({ type }) => isRefusing && type === refusedType) });
      await mirror.sync();
      isRefusing = true;
      if (refusedType === "upsert") simulator.editRow("row-1", { title: "Edited" });
      else simulator.trashRow("row-1");
      await expect(mirror.sync()).rejects.toThrow("private");
      isRefusing = false;
      if (refusedType === "upsert") {
        clock.advance(2000);
        simulator.moveRow("row-1");
        await mirror.sync();
        simulator.moveRow("row-1", simulator.dataSourceId);
      } else {
        simulator.restoreRow("row-1");
      }
      await mirror.notify(lastEvent());
      await mirror.sync();
      clock.advance(2000);
      await mirror.sync();
      expect(copy).toEqual(titles());
    },
  );

  test("none is, when the store is down and `apply` gets its driver's error", async () => {
    const store = memoryStore();
    let isDown = false;
    const transaction = (request) =>
      isDown ? Promise.reject(new Error("ECONNRESET")) : store.transaction(request);
    const { make, mirror, copy } = setUp(store, 50);
    const apply = vi.fn(() => {
      isDown = true;
      throw new Error("ECONNRESET");
    });
    await expect(make({ store: { ...store, transaction }, apply }).sync()).rejects.toThrow();
    expect([apply.mock.calls.length, (await mirror.status()).failingCount]).toEqual([1, 0]);
    await mirror.sync();
    expect(copy.size).toBe(50);
  });

  test("few are, when the target refuses everything, and it is asked less and less", async () => {
    const { make, write, mirror, clock, copy } = setUp(memoryStore(), 500);
    const down = make({ apply: refusing(write, () => true) });
    for (
      const endAt = clock.now() + MINUTE;
      clock.now() < endAt;
      clock.advance((await down.status()).nextDueAt - clock.now())
    ) {
      await expect(down.sync()).rejects.toThrow("private");
    }
    expect((await down.status()).failingCount).toBeLessThan(80);
    await mirror.sync();
    clock.advance(10 * MINUTE);
    await mirror.sync();
    expect([copy.size, (await mirror.status()).failingCount]).toEqual([500, 0]);
  });
});

describe("send", () => {
  /** The options of a process that commits nothing once it has sent a batch. */
  function dyingAfterSend(store, write) {
    let hasSent = false;
    function send(changes) {
      write(changes);
      hasSent = true;
    }
    return { store: dyingStore(store, () => hasSent), send };
  }

  /** A target that takes a batch, and whose reply to the first that matches is lost. */
  function losingOneReply(write, matches) {
    let isLost = false;
    return async (changes) => {
      if (isLost) throw new Error("down");
      write(changes);
      isLost = changes.some(matches);
      if (isLost) throw new Error("down");
    };
  }

  test.each([
    [
      "changes back",
      (simulator) => simulator.editRow("row-1", { title: "Old" }),
      (simulator) => simulator.editRow("row-1", { title: "New" }),
    ],
    ["vanishes", (simulator) => simulator.purgeRow("row-3"), (simulator) => simulator.createRow()],
    ["is restored", (simulator) => simulator.restoreRow("row-1"), (simulator) => simulator.trashRow("row-1")],
  ])("the target ends right if a reply is lost and the row then %s", async (_, undo, change) => {
    const { simulator, make, write, clock, copy, titles } = setUp();
    const mirror = make({ send: async (changes) => write(changes) });
    simulator.editRow("row-1", { title: "Old" });
    await mirror.sync();
    change(simulator);
    await expect(make({ send: losingOneReply(write, () => true) }).sync()).rejects.toThrow("down");
    expect(copy).toEqual(titles());
    undo(simulator);
    for (const waitMs of [MINUTE, DAY]) {
      clock.advance(waitMs);
      await mirror.sync();
    }
    expect(copy).toEqual(titles());
  });

  test("a restore's event is heeded if the process died after sending the delete", async () => {
    const store = memoryStore();
    const { simulator, make, write, lastEvent, copy, titles } = setUp(store);
    const mirror = make({ send: write });
    await mirror.sync();
    simulator.trashRow("row-1");
    await expect(make(dyingAfterSend(store, write)).sync()).rejects.toThrow();
    simulator.restoreRow("row-1");
    await mirror.notify(lastEvent());
    await mirror.sync();
    expect(copy).toEqual(titles());
  });

  test("a FinchNode record that goes after it was sent, and before that was saved, is deleted", async () => {
    const simulator = finchnodeSimulator({ cursorLifetimeMs: MINUTE });
    const { apiKey, fetch, clock } = simulator;
    const source = finchnodeClient({ apiKey, fetch, clock, baseUrl: "http://localhost/api/v1" }).source();
    const feed = { subject: simulator.grantConsent({ categories: ["labs"] }).subject, category: "labs" };
    const store = memoryStore();
    const sent = [];
    const send = (changes) => sent.push(...changes.map(({ type }) => type));
    const make = (more) => createMirror({ source, store, name: "copy", now: clock.now, send, ...more });
    await make().sync();
    const { id } = simulator.putRecord(feed);
    clock.advance(5 * MINUTE);
    await expect(make(dyingAfterSend(store, send)).sync()).rejects.toThrow();
    simulator.deleteRecord({ ...feed, id });
    await make().sync();
    expect(sent).toEqual(["reset", "upsert", "delete"]);
  });

  test("a new row is still new when it is sent again", async () => {
    const { make, clock } = setUp(memoryStore(), 1);
    const send = vi.fn().mockRejectedValueOnce(new Error("down"));
    const mirror = make({ send });
    await expect(mirror.sync()).rejects.toThrow("down");
    clock.advance(2000);
    await mirror.sync();
    expect(send.mock.calls.map(([[{ isNew, backfill }]]) => [isNew, backfill])).toEqual(
      Array(2).fill([true, true]),
    );
  });

  onStores(TRANSACTIONAL, (create) => {
    test("it may be async, and its signal aborts before another replica can take over", async () => {
      const store = (await create()).open();
      const { make, write, copy, titles } = setUp(store);
      const sending = gate();
      const stalled = make({
        store: { ...store, settle: () => Promise.reject(new Error("The network is down")) },
        leaseMs: 1000,
        send: (_, { signal }) => new Promise(() => sending.open(signal)),
      }).sync();
      stalled.catch(() => {});
      const signal = await sending.opened;
      const abortedFirst = [];
      const other = make({ send: async (changes) => abortedFirst.push(signal.aborted) && write(changes) });
      await until(async () => expect((await other.sync()).outcome).toBe("complete"));
      expect([abortedFirst, copy]).toEqual([[true], titles()]);
      await expect(stalled).rejects.toMatchObject({ code: "lease_lost" });
    });
  });

  test("it does not go with `apply`", () => {
    expect(() => setUp().make({ send() {}, apply() {} })).toThrow("`apply`");
  });
});

test("a budget too small for any step is reported", async () => {
  const { simulator, mirror, log } = setUp();
  const [first, never] = [new AbortController(), new Promise(() => {})];
  simulator.intercept(() => first.abort() ?? never);
  await mirror.sync({ signal: first.signal });
  await mirror.sync({ budgetMs: 50 });
  expect(log.codes()).toEqual(["budget_exhausted"]);
  expect((await mirror.status()).lastError.message).toContain("budgetMs");
});

test("a load is neither restarted nor doubled by the timer", async () => {
  const { simulator, mirror, clock, copy } = setUp(memoryStore(), 1000);
  const wholeScans = [];
  simulator.intercept(async (request) => {
    const { filter } = await request.json();
    const from = Date.parse(filter?.last_edited_time.on_or_after);
    if (from < clock.now() - 200 * MINUTE) wholeScans.push(from);
    clock.advance(4 * MINUTE);
  });
  start(mirror);
  await until(() => expect(copy.size).toBe(1000));
  expect(wholeScans.filter((from) => from === 0)).toHaveLength(1);
  expect(wholeScans).toEqual(wholeScans.toSorted((a, b) => a - b));
});

test("run goes on after errors, sees another process's events, and merges a burst", async () => {
  const { simulator, clock, mirror, make, log, lastEvent, copy } = setUp();
  simulator.intercept(vi.fn().mockReturnValueOnce(new Response("{}", { status: 500 })));
  start(mirror);
  await until(() => expect(log.codes()).toEqual(["api_error"]));
  clock.advance(MINUTE);
  await until(async () => expect((await mirror.status()).lastCompleteAt).toBeDefined());
  const [other, requests] = [make(), simulator.requestCount()];
  for (let count = 0; count < 1000; count++) {
    simulator.editRow("row-1", { title: `v${count}` });
    await other.notify(lastEvent());
    clock.advance(10);
  }
  clock.advance(10_000);
  await until(() => expect(copy.get("row-1")).toBe("v999"));
  expect(simulator.requestCount() - requests).toBeLessThan(12);
});

test("an ignored event leaves no trace, and `forget({ everything: true })` leaves nothing", async () => {
  const store = memoryStore();
  const { simulator, mirror, lastEvent } = setUp(store);
  await mirror.notify({ id: "1", type: "comment.created" });
  await mirror.status();
  await mirror.forget();
  expect(await store.listState("", "", 100)).toEqual([]);
  await mirror.sync();
  simulator.editRow("row-1");
  await mirror.notify(lastEvent());
  await mirror.forget({ everything: true });
  expect(await store.listState("", "", 100)).toEqual([]);
});

test("a `forget` that has lost its lease erases nothing more", async () => {
  const inner = memoryStore();
  let isLost = false;
  const store = {
    ...inner,
    transaction: async (request) => (isLost ? undefined : inner.transaction(request)),
  };
  const { mirror } = setUp(store);
  await mirror.sync();
  const before = await store.listState("", "", 1000);
  isLost = true;
  await expect(mirror.forget({ everything: true })).rejects.toMatchObject({ code: "lease_lost" });
  expect(await store.listState("", "", 1000)).toEqual(before);
});

test("a slow `send` holds up no other subject's deletion, and its own subject's waits for it", async () => {
  const simulator = finchnodeSimulator();
  simulator.deliverTo(() => new Response());
  const { apiKey, fetch } = simulator;
  const [slow, other] = [1, 2].map(() => simulator.grantConsent({ categories: ["labs"] }).subject);
  const [sending, reply] = [gate(), gate()];
  const sent = [];
  const mirror = createMirror({
    source: finchnodeClient({ apiKey, fetch, baseUrl: "http://localhost/api/v1" }).source(),
    store: memoryStore(),
    name: "charts",
    async send([{ type, subject }]) {
      if (type === "upsert") await (sending.open() ?? reply.opened);
      if (type !== "reset") sent.push([type, subject]);
    },
  });
  const tell = (type) =>
    mirror.notify(simulator.deliveries.findLast(({ event }) => event.type === type).event);
  await mirror.sync();
  simulator.putRecord({ subject: slow, category: "labs" });
  await tell("records.updated");
  start(mirror);
  onTestFinished(reply.open);
  await sending.opened;
  await sleep(1200);
  // This read's step cannot be written yet, and has the other subject's rows meanwhile.
  simulator.putRecord({ subject: other, category: "labs" });
  await tell("records.updated");
  await sleep(100);
  for (const subject of [slow, other]) {
    simulator.requestDeletion({ subject });
    await tell("deletion.requested");
  }
  await until(() => expect(sent).toEqual([["deletion_requested", other]]));
  reply.open();
  await until(() =>
    expect(sent.slice(1)).toEqual([
      ["upsert", slow],
      ["deletion_requested", slow],
    ]),
  );
});

test.skipIf(!inject("postgresUrl"))(
  "an `apply` that idles too long is told of `idleTimeoutMs`, in the error and in the status",
  async () => {
    const { make } = setUp(postgresStore(openPool(), { schema: uniqueName(), idleTimeoutMs: 500 }));
    const mirror = make({ apply: () => new Promise((resolve) => setTimeout(resolve, 1000)) });
    await expect(mirror.sync()).rejects.toThrow("idleTimeoutMs");
    expect((await mirror.status()).lastError.message).toContain("idleTimeoutMs");
  },
);

test.skipIf(!inject("postgresUrl"))("a row for which `apply` idles too long waits alone", async () => {
  const store = postgresStore(openPool(), { schema: uniqueName(), idleTimeoutMs: 500 });
  const { make, write, copy } = setUp(store, 4);
  const mirror = make({
    apply: (changes) => (changes.some(({ id }) => id === "row-2") ? gate().opened : write(changes)),
  });
  for (const _try of [1, 2]) await expect(mirror.sync()).rejects.toThrow("idleTimeoutMs");
  expect([...copy.keys()].sort()).toEqual(["row-1", "row-3", "row-4"]);
  expect((await mirror.status()).failing).toMatchObject([
    { about: { id: "row-2" }, message: expect.stringContaining("idleTimeoutMs") },
  ]);
});

onStores(["PostgreSQL"], (create) => {
  test("a row whose failed statement `apply` swallows waits alone, and the error says so", async () => {
    const { make, log } = setUp((await create()).open(), 3);
    const mirror = make({
      async apply(changes, tx) {
        if (changes.some(({ id }) => id === "row-2")) await tx.query("SELECT 1 / 0").catch(() => {});
      },
    });
    await expect(mirror.sync()).rejects.toMatchObject({ code: "transaction_misused" });
    expect((await mirror.status()).failing).toMatchObject([{ about: { id: "row-2" } }]);
    expect(log.entries[0].error.message).toContain("savepoint");
  });

  test("an apply that hangs is given up, so that the mirror can go on", async () => {
    const applying = gate();
    const { mirror, make } = setUp((await create()).open());
    await mirror.status();
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const hung = make({ leaseMs: 3_600_000, apply: () => new Promise(() => applying.open()) }).sync({
      budgetMs: DAY,
    });
    await applying.opened;
    vi.advanceTimersByTime(120_000);
    await expect(hung).rejects.toMatchObject({ code: "handler_timeout" });
    expect(await mirror.sync()).toMatchObject({ outcome: "complete", applied: 2 });
  });
});
