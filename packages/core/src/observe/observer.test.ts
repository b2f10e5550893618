import { AsyncLocalStorage } from "node:async_hooks";
import { expect, onTestFinished, test, vi } from "vitest";
import { deliver, gate, webhooks } from "../../test/support/provider";
import { onStores, TRANSACTIONAL } from "../../test/support/stores";
import { createInbox, createReceiver, inBatches, memoryStore, permanent, redactError } from "..";

function listen() {
  const facts = [];
  return {
    facts,
    options: { webhooks: webhooks(), onError() {}, observer: { onFact: (fact) => facts.push(fact) } },
    story: (id) =>
      facts.filter((fact) => fact.eventId === id && fact.type !== "error").map(({ type }) => type),
  };
}

const fail = () => Promise.reject(new Error("private"));

onStores(TRANSACTIONAL, (create) => {
  test("an inbox tells the whole story of each event", async () => {
    const { facts, options, story } = listen();
    const inbox = createInbox({
      ...options,
      store: (await create()).open(),
      maxAttempts: 2,
      backoffMs: () => 0,
    });
    await Promise.all([deliver(inbox, { id: "a" }), deliver(inbox, { id: "a" })]);
    await inbox.drain(fail);
    await inbox.replay("a");
    await inbox.drain((_event, { transaction }) => transaction(() => {}));
    await deliver(inbox, { id: "a" });
    expect(await inbox.replay("a")).toBe(false);
    expect(story("a")).toEqual([
      "received",
      "duplicate",
      "retried",
      "dead",
      "replayed",
      "handled",
      "duplicate",
    ]);
    expect(facts.find(({ type }) => type === "dead")).toMatchObject({
      name: "acme",
      eventType: "ping",
      attempt: 2,
      error: { name: "Error" },
    });

    await deliver(inbox, { id: "b" });
    await inbox.drain(() => Promise.reject(permanent(new Error("private"))));
    await inbox.discard("b");
    await deliver(inbox, { id: "c", subject: "private" });
    await inbox.purge({ subject: "private" });
    expect([story("b"), story("c")]).toEqual([
      ["received", "dead", "discarded"],
      ["received", "purged"],
    ]);
    expect(JSON.stringify(facts)).not.toContain("private");
  });

  test("pending events are listed, and a handled id is told from an unknown one", async () => {
    const inbox = createInbox({ ...listen().options, store: (await create()).open() });
    await deliver(inbox, { id: "handled" });
    await inbox.drain(() => {});
    await deliver(inbox, { id: "waits" });
    const pending = [];
    for await (const { id, status } of inbox.list("pending")) pending.push([id, status]);
    expect(pending).toEqual([["waits", "pending"]]);
    expect(await inbox.inspect("handled")).toEqual({ id: "handled", status: "done" });
    expect(await inbox.inspect("unknown")).toBeUndefined();
    expect(await inbox.inspect({ id: "handled", scope: "another" })).toBeUndefined();
  });

  test("a trace reaches the worker of another inbox, unless no store could hold it", async () => {
    const { open } = await create();
    const traces = {};
    const observer = {
      wrap({ type, events: [{ eventId, trace }] }, run) {
        if (type === "work") traces[eventId] = trace;
        return run(`trace-${eventId}`);
      },
    };
    const [front, back] = [0, 1].map(() => createInbox({ webhooks: webhooks(), store: open(), observer }));
    for (const id of ["a", "b c\n"]) expect(await deliver(front, { id })).toBe(200);
    await back.drain(() => {});
    expect(traces).toStrictEqual({ a: "trace-a", "b c\n": undefined });
  });
});

test("a receiver tells of each answer once", async () => {
  const { facts, options, story } = listen();
  const slow = gate();
  const handler = vi.fn().mockImplementationOnce(fail).mockReturnValueOnce(1).mockReturnValue(slow.opened);
  const receiver = createReceiver({
    ...options,
    store: memoryStore(),
    handler,
    scope: () => "t",
    deadlineMs: 200,
  });
  for (let copy = 0; copy < 3; copy++) await deliver(receiver, { id: "a" });
  expect(story("a")).toEqual(["received", "refused", "received", "handled", "duplicate"]);
  await deliver(receiver, { id: "forged" }, { secret: "wrong" });
  await deliver(receiver, { id: "late" });
  slow.open(fail());
  await receiver.close();
  expect(facts.filter(({ type }) => type === "refused")).toMatchObject([
    { status: 500, code: "handler_failed", eventId: "a", scope: "t" },
    { status: 401, code: "signature_mismatch", eventId: undefined, scope: undefined },
    { status: 503, code: "deadline_reached", eventId: "late" },
  ]);
});

test("of a batch that is split, each event is told of once", async () => {
  const { options, story } = listen();
  const inbox = createInbox({ ...options, store: memoryStore() });
  for (const id of "abcd") await deliver(inbox, { id });
  await inbox.drain(inBatches((batch) => (batch.some(({ event }) => event.id === "c") ? fail() : undefined)));
  expect([..."abcd"].map((id) => story(id).join())).toEqual(
    ["handled", "handled", "retried", "handled"].map((end) => `received,${end}`),
  );
});

test("a handler runs inside every wrap, which ends with the attempt even if the handler hangs", async () => {
  const context = new AsyncLocalStorage();
  const ends = [];
  const inside = (name) => ({
    async wrap(work, run) {
      const error = await context.run([...(context.getStore() ?? []), name], run);
      if (work.type === "work") ends.push(error?.code);
    },
  });
  const observer = [inside("outer"), inside("inner")];
  const inbox = createInbox({ ...listen().options, store: memoryStore(), observer, handlerTimeoutMs: 20 });
  await deliver(inbox, { id: "a" });
  let seen = [];
  await inbox.drain(() => {
    seen = context.getStore();
    return gate().opened;
  });
  expect(seen).toEqual(["outer", "inner"]);
  expect(ends).toEqual(["handler_timeout", "handler_timeout"]);
});

test.each([
  ["throws", () => JSON.parse("private"), true],
  ["rejects", fail, true],
  ["hangs", () => gate().opened, false],
  ["runs the work twice", (_work, run) => [run?.(), run?.()], false],
])("an observer that %s harms nothing", async (_name, broken, isLogged) => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  const { options, story } = listen();
  const observer = [{ onFact: broken, wrap: broken, watch: broken }, options.observer];
  const inbox = createInbox({ ...options, store: memoryStore(), observer });
  const handler = vi.fn();
  expect(await deliver(inbox, { id: "a" })).toBe(200);
  expect(await inbox.drain(handler)).toMatchObject({ handled: 1, failed: 0 });
  await inbox.close();
  expect(handler).toHaveBeenCalledOnce();
  expect(story("a")).toEqual(["received", "handled"]);
  expect(log).toHaveBeenCalledTimes(isLogged ? 1 : 0);
  expect(log.mock.calls.join()).not.toContain("private");
});

test.each([[() => {}], [{}], [{ onfact() {} }], [{ onFact: true }], [[undefined]]])(
  "%o is refused as an observer",
  (observer) => {
    expect(() => createInbox({ webhooks: webhooks(), store: memoryStore(), observer })).toThrow(
      /`observer` must be/,
    );
  },
);

test("redactError keeps the class, code and frames of a foreign error, and nothing else", () => {
  const error = Object.assign(new TypeError("private", { cause: "private" }), {
    code: "23505",
    detail: "private",
  });
  expect(redactError(error)).toEqual({
    name: "TypeError",
    code: "23505",
    stack: expect.stringContaining("observer.test"),
  });
  expect(JSON.stringify([redactError(error), redactError("private")])).not.toContain("private");
});
