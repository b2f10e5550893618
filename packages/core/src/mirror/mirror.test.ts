import { expect, onTestFinished, test, vi } from "vitest";
import { errorLog, gate, until, withoutRenewals } from "../../test/support/provider";
import { DATABASES, onStores, TRANSACTIONAL } from "../../test/support/stores";
import { createMirror, HooksError, memoryStore } from "..";

const [MINUTE, DAY] = [60_000, 86_400_000];

/** A provider whose rows vanish without a trace, read one row to a step. */
function setUp(store = memoryStore(), options = {}) {
  const world = {
    time: 1e12,
    rows: new Map([
      ["a", "1"],
      ["b", "1"],
    ]),
    tasks: [],
    applied: [],
    beforeRow: (_id, _signal) => {},
  };
  const source = {
    identity: () => ["test"],
    wakesFor: (event) => event.wakes ?? [{ key: [event.id] }],
    effectOf: ({ type, id, content }) => ({ type, row: [id], content }),
    vanished: ([id]) => ({ type: "delete", id }),
    async *read(task, { state, signal }) {
      world.tasks.push(task.kind);
      const progress = ["compared", `${task.comparison}`];
      const after = (task.kind === "compare" && (await state.get(progress))) || "";
      const ids = task.kind === "events" ? task.wakes.map(({ key }) => key[0]) : [...world.rows.keys()];
      for (const id of ids.filter((each) => each > after).sort()) {
        const content = world.rows.get(id);
        await world.beforeRow(id, signal);
        yield {
          changes: [{ type: "upsert", id, content }],
          save: task.kind === "compare" ? [[progress, id]] : [],
          done: [[id]],
        };
      }
    },
  };
  const log = errorLog();
  const apply = (changes) =>
    void world.applied.push(...changes.map(({ id, content }) => `${id}=${content ?? "gone"}`));
  const make = (more = {}) =>
    createMirror({
      source,
      store,
      name: "copy",
      apply,
      now: () => world.time,
      onError: log.onError,
      ...options,
      ...more,
    });
  return { world, log, make, mirror: make() };
}

const untilAborted = (signal) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

function start(mirror, pollMs = 10) {
  const controller = new AbortController();
  const running = mirror.run({ signal: controller.signal, pollMs });
  onTestFinished(() => {
    controller.abort();
    return running;
  });
}

onStores(TRANSACTIONAL, (create) => {
  test("loads, applies only what changed, and finds vanished rows at the next comparison", async () => {
    const { world, mirror } = setUp((await create()).open());
    expect(await mirror.sync()).toEqual({
      outcome: "complete",
      applied: 2,
      nextDueAt: new Date(world.time + 5 * MINUTE),
    });
    world.rows.set("a", "2").delete("b");
    await mirror.sync();
    world.time += DAY;
    await mirror.sync();
    expect(world.applied).toEqual(["a=1", "b=1", "a=2", "b=gone"]);
    expect(world.tasks).toEqual(["compare", "catch_up", "compare"]);
  });

  test("a wake-up outlives its process, and an event during a read causes another", async () => {
    const { world, mirror, make } = setUp((await create()).open());
    await mirror.sync();
    await Promise.all(Array.from({ length: 100 }, (_, n) => make().notify({ id: n % 2 ? "a" : "b" })));
    world.beforeRow = vi
      .fn()
      .mockImplementationOnce(() => mirror.notify({ id: "a" }, world.rows.set("a", "2")));
    expect((await mirror.sync()).nextDueAt).toEqual(new Date(world.time));
    expect((await mirror.sync()).nextDueAt).toEqual(new Date(world.time + 5 * MINUTE));
    expect(world.beforeRow.mock.calls.map(([id]) => id)).toEqual(["a", "b", "a"]);
    expect(world.applied.at(-1)).toBe("a=2");
  });

  test("there is one writer, and one that stalled past its lease applies nothing", async () => {
    const store = (await create()).open();
    const { world, mirror, make } = setUp(store);
    const [reading, wake] = [gate(), gate()];
    world.beforeRow = vi.fn().mockImplementationOnce(() => reading.open() ?? wake.opened);
    const stalled = make({ store: withoutRenewals(store), leaseMs: 2000, apply: () => {} }).sync();
    await reading.opened;
    expect(await mirror.sync()).toMatchObject({ outcome: "busy" });
    world.rows.set("a", "2");
    await until(async () => expect(await mirror.sync()).toMatchObject({ outcome: "complete" }));
    wake.open();
    await expect(stalled).rejects.toMatchObject({ code: "lease_lost" });
    // Had the stale read been recorded, this pass would apply the row again.
    await mirror.sync();
    expect(world.applied).toEqual(["a=2", "b=1"]);
  });
});

onStores(DATABASES, (create) => {
  test("a failed apply rolls back with its position, and is repeated", async () => {
    const { open, table } = await create();
    const failure = new Error("private");
    const afterInsert = vi
      .fn()
      .mockReturnValueOnce()
      .mockImplementationOnce(() => {
        throw failure;
      });
    const { mirror } = setUp(open(), {
      apply([{ id }], tx) {
        const inserting = table.insert(tx, id);
        return inserting instanceof Promise ? inserting.then(afterInsert) : afterInsert();
      },
    });
    await expect(mirror.sync()).rejects.toBe(failure);
    expect([await table.count("a"), await table.count("b")]).toEqual([1, 0]);
    expect(await mirror.status()).toMatchObject({
      lastCompleteAt: undefined,
      lastError: { message: "Error" },
    });
    await mirror.sync();
    expect([await table.count("a"), await table.count("b")]).toEqual([1, 1]);
  });
});

test("a comparison that fails or runs out of time deletes nothing, and resumes", async () => {
  const { world, mirror } = setUp();
  world.rows.set("c", "1");
  await mirror.sync();
  world.rows.delete("a");
  await mirror.notify({ wakes: [{ key: ["hint"], compare: true }] });
  world.beforeRow = (id, signal) => id === "c" && untilAborted(signal);
  expect(await mirror.sync({ budgetMs: 300 })).toMatchObject({
    outcome: "out_of_time",
    nextDueAt: new Date(world.time),
  });
  world.beforeRow = () => Promise.reject(new Error("down"));
  await expect(mirror.sync()).rejects.toThrow("down");
  expect(world.applied).toHaveLength(3);
  world.beforeRow = () => {};
  await mirror.sync();
  expect(world.applied.slice(3)).toEqual(["a=gone"]);
});

test("a budget too small for any step is reported", async () => {
  const { world, mirror, log } = setUp();
  world.beforeRow = (_id, signal) => untilAborted(signal);
  await mirror.sync({ budgetMs: 50 });
  expect(log.codes()).toEqual(["budget_exhausted"]);
  expect((await mirror.status()).lastError.message).toContain("budgetMs");
});

test("failures back off, a rate limit is waited out, and neither delays a new event", async () => {
  const { world, mirror } = setUp();
  await mirror.sync();
  const dueInMs = async () => (await mirror.status()).nextDueAt - world.time;
  world.beforeRow = (id) => id === "b" && Promise.reject(new Error("down"));
  await mirror.notify({ id: "b" });
  for (const atLeast of [1000, 2000, 4000]) {
    await expect(mirror.sync()).rejects.toThrow("down");
    expect(await dueInMs()).toBeGreaterThanOrEqual(atLeast);
    world.time += await dueInMs();
  }
  world.beforeRow = () =>
    Promise.reject(new HooksError("rate_limited", "Wait.", { retryAt: new Date(world.time + 4 * MINUTE) }));
  await expect(mirror.sync()).rejects.toThrow("Wait.");
  expect(await dueInMs()).toBe(4 * MINUTE);
  await mirror.notify({ id: "a" });
  expect(await dueInMs()).toBe(0);
});

test("a delayed wake-up falls due later, and an ignored event leaves no trace", async () => {
  const { world, mirror } = setUp();
  await mirror.sync();
  await mirror.notify({ wakes: [] });
  const loadedAt = new Date(world.time);
  expect(await mirror.status()).toMatchObject({
    lastEventAt: undefined,
    lastChangeAt: loadedAt,
    lastCompleteAt: loadedAt,
  });
  world.time += 1000;
  await mirror.notify({ wakes: [{ key: ["a"], afterMs: MINUTE }] });
  expect(await mirror.status()).toMatchObject({
    lastEventAt: new Date(world.time),
    nextDueAt: new Date(world.time + MINUTE),
  });
});

test("run goes on after errors, sees another process's events, and merges a burst", async () => {
  const { world, mirror, make, log } = setUp();
  world.beforeRow = vi.fn().mockRejectedValueOnce(new Error("down"));
  start(mirror);
  await until(() => expect(log.codes()).toEqual(["down"]));
  world.time += MINUTE;
  await until(async () => expect((await mirror.status()).lastCompleteAt).toBeDefined());
  world.tasks.length = 0;
  const other = make();
  for (let n = 0; n < 1000; n++) await other.notify({ id: "a" }, world.rows.set("a", `v${n}`));
  await until(() => expect(world.applied.at(-1)).toBe("a=v999"));
  expect(world.tasks.length).toBeLessThanOrEqual(3);
});

test("forget loads everything again, and `everything` leaves nothing in the store", async () => {
  const store = memoryStore();
  const { world, mirror } = setUp(store);
  await mirror.sync();
  await store.writeState([{ key: "mirror/copy/test/source/kept/x/", value: "[1,true]" }]);
  await mirror.forget();
  expect((await store.listState("", "", 100)).map(({ key }) => key)).toEqual([
    "mirror/copy/test/source/kept/x/",
  ]);
  await mirror.sync();
  expect(world.applied).toEqual(["a=1", "b=1", "a=1", "b=1"]);
  await mirror.notify({ id: "a" });
  await mirror.forget({ everything: true });
  expect(await store.listState("", "", 100)).toEqual([]);
});

test("run lengthens its passes to fit a slow step, even while events keep being read", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const { world, mirror } = setUp();
  world.beforeRow = (id, signal) =>
    id === "b" && Promise.race([new Promise((resolve) => setTimeout(resolve, 90_000)), untilAborted(signal)]);
  const stop = new AbortController();
  const running = mirror.run({ signal: stop.signal });
  for (let second = 0; second < 400; second++) {
    await mirror.notify({ id: "a" });
    await vi.advanceTimersByTimeAsync(1000);
  }
  stop.abort();
  await running;
  expect(world.applied).toEqual(["a=1", "b=1"]);
});

onStores(["PostgreSQL"], (create) => {
  test("an apply that hangs is given up, so that the mirror can go on", async () => {
    const applying = gate();
    const { mirror, make } = setUp((await create()).open());
    await mirror.status();
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const hung = make({ apply: () => new Promise(() => applying.open()) }).sync();
    await applying.opened;
    vi.advanceTimersByTime(120_000);
    await expect(hung).rejects.toMatchObject({ code: "handler_timeout" });
    expect(await mirror.sync()).toMatchObject({ outcome: "complete", applied: 2 });
  });
});
