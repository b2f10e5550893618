import { expect, test, vi } from "vitest";
import { gate, until } from "../../test/support/provider";
import { ALL, onStores } from "../../test/support/stores";
import { memoryStore, once } from "..";

onStores(ALL, (create) => {
  test("runs until it succeeds, and then never again", async () => {
    const store = await (await create()).open();
    const failure = new Error("boom");
    await expect(once(store, "k", () => Promise.reject(failure))).rejects.toBe(failure);
    expect(await once(store, "k", () => 1)).toEqual({ ran: true, value: 1 });
    expect(await once(store, "k", () => 2)).toEqual({ ran: false });
  });

  test("a call while the key is held rejects, since the holder may yet fail", async () => {
    const store = await (await create()).open();
    const release = gate();
    const held = vi.fn(() => release.opened);
    const first = once(store, "k", held);
    await until(() => expect(held).toHaveBeenCalled());
    await expect(once(store, "k", held)).rejects.toMatchObject({ code: "in_progress" });
    release.open();
    await first;
  });
});

test("concurrent calls share one claim and one completion", async () => {
  const store = memoryStore();
  const calls = [vi.spyOn(store, "claim"), vi.spyOn(store, "settle")];
  await Promise.all(Array.from({ length: 64 }, (_, n) => once(store, `k${n}`, () => {})));
  expect(calls.map(({ mock }) => mock.calls.map(([batch]) => batch.length))).toEqual([[64], [64]]);
});

test("pruning keeps pace with completions, a bounded batch at a time", async () => {
  let time = 0;
  const store = memoryStore({ now: () => time });
  const prune = vi.spyOn(store, "prune");
  for (; time < 30; time++) {
    await Promise.all(
      Array.from({ length: 100 }, (_, n) => once(store, `${time}.${n}`, () => {}, { retentionMs: 1 })),
    );
  }
  expect(prune.mock.calls.every(([limit]) => limit <= 1000)).toBe(true);
  expect(await store.prune(10_000)).toBeLessThanOrEqual(600);
});

test("losing the lease aborts the signal", async () => {
  const store = memoryStore();
  vi.spyOn(store, "settle").mockResolvedValue([false]);
  let seen: AbortSignal;
  const running = once(store, "k", ({ signal }) => new Promise(() => (seen = signal)), { leaseMs: 30 });
  await expect(running).rejects.toMatchObject({ code: "lease_lost" });
  expect(seen.aborted).toBe(true);
});

test.each([undefined, "", " ", 42])("the key %o is refused", async (key) => {
  await expect(once(memoryStore(), key, () => {})).rejects.toMatchObject({ code: "invalid_option" });
});
