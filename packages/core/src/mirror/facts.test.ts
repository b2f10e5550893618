import { AsyncLocalStorage } from "node:async_hooks";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { expect, onTestFinished, test, vi } from "vitest";
import { MINUTE, workspace } from "../../test/support/mirrors";
import { createMirror, createMirrorGroup, memoryStore } from "..";

function listener() {
  const [facts, endings] = [[], []];
  const observer = {
    onFact: (fact) => facts.push(fact),
    wrap: async (work, run) => endings.push([work.priority, (await run())?.name]),
  };
  return { observer, endings, of: (type) => facts.filter((fact) => fact.type === type) };
}

function tasks(more) {
  const world = workspace();
  const { simulator } = world;
  simulator.seedRows(3);
  const source = world.client().source({ dataSourceId: simulator.dataSourceId });
  const options = { store: memoryStore(), name: "tasks", now: simulator.clock.now, onError() {} };
  return {
    ...world,
    options,
    source,
    mirror: createMirror({ ...options, source, apply: world.write, ...more }),
  };
}

test("changes are told once they have committed, even if `apply` empties its list", async () => {
  const { observer, of } = listener();
  const apply = vi.fn((changes) => void changes.splice(0));
  const { mirror, simulator, lastEvent } = tasks({ observer, apply });
  await mirror.sync();
  simulator.editRow("row-1", { title: "Edited" });
  await mirror.notify(lastEvent());
  apply.mockImplementationOnce(() => JSON.parse(""));
  await expect(mirror.sync()).rejects.toThrow(SyntaxError);
  const counts = { upserts: 3, deletes: 0, drops: 0 };
  expect(of("applied")).toEqual([{ type: "applied", name: "tasks", priority: "load", ...counts }]);
  expect(of("task_failed")).toMatchObject([{ attempt: 1, error: { code: "change_refused" } }]);
  expect(of("error")).toMatchObject([{ kind: "mirror", name: "tasks" }]);
  await mirror.sync();
  expect(of("applied").map(({ upserts }) => upserts)).toEqual([3, 1]);
});

test("a deletion request is told only once it is applied, with its age and without its subject", async () => {
  const finchnode = finchnodeSimulator();
  const { apiKey, fetch, clock } = finchnode;
  finchnode.deliverTo(() => new Response());
  const { observer, endings, of } = listener();
  const apply = vi.fn();
  const source = finchnodeClient({ apiKey, fetch, clock, baseUrl: "http://localhost/api/v1" }).source();
  const options = { store: memoryStore(), name: "charts", now: clock.now, onError() {} };
  const mirror = createMirror({ ...options, source, apply, observer });
  const grant = finchnode.grantConsent();
  await mirror.sync();
  finchnode.requestDeletion(grant);
  await mirror.notify(
    finchnode.deliveries.findLast(({ event }) => event.type === "deletion.requested").event,
  );
  apply.mockImplementationOnce(() => JSON.parse(""));
  await expect(mirror.sync()).rejects.toThrow(SyntaxError);
  expect(of("deletion_applied")).toEqual([]);
  expect(endings).toContainEqual(["deletion", "SyntaxError"]);
  clock.advance(MINUTE);
  await mirror.sync();
  expect(of("deletion_applied")).toEqual([
    { type: "deletion_applied", name: "charts", priority: "deletion", ageMs: MINUTE },
  ]);
  expect(of("applied")).toContainEqual(expect.objectContaining({ priority: "deletion", drops: 1 }));
  expect(JSON.stringify([of("task_failed"), of("error")])).not.toContain(grant.subject);
});

test("`apply` runs inside `wrap`, and a read that runs out of time has not failed", async () => {
  const storage = new AsyncLocalStorage();
  const { observer, endings } = listener();
  const seen = [];
  const { mirror, simulator } = tasks({
    observer: [observer, { wrap: (work, run) => storage.run(work, run) }],
    apply: () => seen.push(storage.getStore()),
  });
  const controller = new AbortController();
  simulator.intercept(vi.fn().mockImplementationOnce(() => new Promise(() => controller.abort())));
  await mirror.sync({ signal: controller.signal });
  expect(endings.map(([, error]) => error)).toEqual(endings.map(() => undefined));
  expect([endings.length > 0, seen]).toEqual([true, []]);
  await mirror.sync();
  expect(seen).toEqual([{ type: "mirror", name: "tasks", priority: "load" }]);
});

test("an observer that throws everywhere harms nothing", async () => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  const fail = () => JSON.parse("");
  const { mirror, copy, titles } = tasks({ observer: { onFact: fail, wrap: fail, watch: fail } });
  expect(await mirror.sync()).toMatchObject({ outcome: "complete", applied: 3 });
  expect([copy, log.mock.calls.length]).toEqual([titles(), 1]);
});

test("a mirror is watched, except while it has forgotten everything", async () => {
  const watched = new Set();
  const watch = (each) => watched.add(each) && (() => watched.delete(each));
  const { mirror } = tasks({ observer: { watch } });
  await mirror.sync();
  expect(await Promise.all([...watched].map(({ status }) => status()))).toEqual([await mirror.status()]);
  await mirror.forget({ everything: true });
  expect(watched.size).toBe(0);
  await mirror.sync();
  expect(watched.size).toBe(1);
});

test("a group's facts name the member, through to its removal", async () => {
  const { observer, of } = listener();
  const { options, source, write } = tasks();
  const group = createMirrorGroup({ ...options, source: () => source, apply: write, observer });
  await group.add({ scope: "acme", id: "db" });
  await group.sync();
  await group.remove({ scope: "acme", deleteRows: true });
  expect(of("applied")).toMatchObject([
    { name: "tasks", scope: "acme", sourceId: "db", priority: "load", upserts: 3 },
    { name: "tasks", scope: "acme", sourceId: "db", priority: "deletion", deletes: 3 },
  ]);
});
