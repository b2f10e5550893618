import { expect, test, vi } from "vitest";
import { workspace } from "../../test/support/mirrors";
import { createMirror, memoryStore } from "..";

test.each([503, 504])("a mirror takes a %i with a long Retry-After for a hold", async (status) => {
  const { simulator, client } = workspace();
  const refuse = vi.fn(() => new Response(null, { status, headers: { "retry-after": "300" } }));
  simulator.intercept(refuse);
  const onError = vi.fn();
  const mirror = createMirror({
    source: client().source({ dataSourceId: simulator.dataSourceId }),
    store: memoryStore(),
    name: "rows",
    now: simulator.clock.now,
    apply() {},
    onError,
  });
  const retryAt = new Date(simulator.clock.now() + 300_000);
  expect(await mirror.sync()).toMatchObject({ outcome: "rate_limited", nextDueAt: retryAt });
  expect(onError.mock.calls[0][0]).toMatchObject({ code: "rate_limited", status, retryAt });
  expect((await mirror.status()).failingCount).toBe(0);
  expect(refuse).toHaveBeenCalledOnce();
});
