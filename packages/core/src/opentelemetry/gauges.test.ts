import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, onTestFinished, test, vi } from "vitest";
import { workspace } from "../../test/support/mirrors";
import { deliver, webhooks } from "../../test/support/provider";
import { telemetry } from "../../test/support/telemetry";
import { createInbox, createMirror, createMirrorGroup, memoryStore } from "..";

const inboxOn = (store, observer) => createInbox({ webhooks: webhooks(), store, observer, onError() {} });

async function collectGarbage() {
  setFlagsFromString("--expose-gc");
  // A weak reference keeps its target until the task that used it ends.
  await setImmediate();
  runInNewContext("gc")();
}

test("of several with one name the worst is shown, for as long as any part of it is in use", async () => {
  const { observer, value } = telemetry();
  const { simulator, client } = workspace();
  simulator.seedRows(1);
  const source = () => client().source({ dataSourceId: simulator.dataSourceId });
  const options = (apply) => ({ store: memoryStore(), name: "rows", apply, observer, onError() {} });
  const make = (apply) => ({
    inbox: { fetch: inboxOn(memoryStore(), observer).fetch },
    mirror: createMirror({ ...options(apply), source: source() }),
    group: createMirrorGroup({ ...options(apply), source }),
  });
  const failing = make(() => JSON.parse(""));
  make(() => {});
  await collectGarbage();

  await deliver(failing.inbox, { id: "a" });
  await expect(failing.mirror.sync()).rejects.toThrow();
  await failing.group.add({ scope: "tenant", id: "a" });
  await failing.group.sync();
  const names = ["hooks.inbox.pending", "hooks.mirror.failing", "hooks.group.failing"];
  for (const name of names) expect(await value(name)).toBe(1);
});

test("closing an inbox leaves the others of its name watched", async () => {
  const { observer, value } = telemetry();
  const store = memoryStore();
  const inbox = inboxOn(store, observer);
  await inboxOn(store, observer).close();
  await deliver(inbox, { id: "a" });
  expect(await value("hooks.inbox.pending")).toBe(1);
});

test("a status that cannot be read keeps its last values, beside a sound one of its name", async () => {
  const { observer, value } = telemetry();
  const store = memoryStore();
  const inbox = inboxOn(store, observer);
  inboxOn(memoryStore(), observer);
  await deliver(inbox, { id: "a" });
  expect(await value("hooks.inbox.pending")).toBe(1);
  store.countEvents = () => Promise.reject(new Error("down"));
  expect(await value("hooks.inbox.pending")).toBe(1);
  expect(await value("hooks.errors", { "hooks.kind": "store" })).toBeGreaterThan(0);
});

test("inboxes made for each request cost a bounded number of reads, and one once they are collected", async () => {
  let isCollected = false;
  vi.stubGlobal(
    "WeakRef",
    class {
      constructor(target) {
        this.deref = () => (isCollected ? undefined : target);
      }
    },
  );
  onTestFinished(vi.unstubAllGlobals);
  const { observer, metrics } = telemetry();
  const store = memoryStore();
  const reads = vi.spyOn(store, "countEvents");
  for (let n = 0; n < 300; n++) inboxOn(store, observer);
  await metrics();
  expect(reads).toHaveBeenCalledTimes(101);
  isCollected = true;
  await metrics();
  expect(reads).toHaveBeenCalledTimes(102);
});
