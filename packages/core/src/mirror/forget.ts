import { decodeValue, encodeValue, statePages } from "../catch-up/state";
import type { Lease } from "../idempotency/lease";
import type { StateEntry } from "../store/contract";
import { decodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import { isUrgent } from "./admission";
import { withUnknownContent } from "./copy";
import type { Layout } from "./layout";
import { type Plan, readPlan } from "./plan";
import type { Saved } from "./queue";
import type { MirrorSource } from "./source";
import { commit } from "./target";

/**
 * Makes the mirror load everything again. It still knows which rows the copy may hold, so that none is orphaned.
 * The order is chosen so that an interrupted call leaves a mirror that repeats changes and skips none.
 */
export async function startAgain(
  store: WrappedStore,
  layout: Layout,
  lease: Lease,
  source: MirrorSource<unknown, never>,
): Promise<void> {
  async function rewrite(
    prefix: string,
    convert: (key: string[], entry: StateEntry) => string | null,
  ): Promise<void> {
    for await (const page of statePages(store, prefix)) {
      const writes = page.map((entry) => ({
        key: entry.key,
        value: convert(decodeKey(entry.key.slice(prefix.length)), entry),
      }));
      await commit(lease, writes);
    }
  }

  const { mark, seenEvent, oldestDeletionAt } = (await readPlan(store, layout)).plan;
  const plan: Plan = { dueAt: 0, mark, seenEvent, oldestDeletionAt, covered: {}, shown: {} };
  await commit(lease, [
    { key: layout.plan, value: encodeValue(plan) },
    { key: layout.failing, value: null },
    { key: layout.oldSchedule, value: null },
  ]);
  await rewrite(layout.rows, (_, { value }) => withUnknownContent(value));
  await rewrite(layout.source, (key, { value }) =>
    encodeValue(source.afterForget?.(key, decodeValue(value)) ?? null),
  );
  await rewrite(layout.tasks, (key, { value }) =>
    isUrgent(source.rulesFor({ key, data: decodeValue<Saved>(value).data }).priority) ? value : null,
  );
}

/** Leaves nothing. The plan goes first, so that an interrupted call leaves no claim to be complete. */
export async function erase(store: WrappedStore, layout: Layout, lease: Lease): Promise<void> {
  const remove = (keys: string[]): Promise<unknown> =>
    commit(
      lease,
      keys.map((key) => ({ key, value: null })),
    );
  await remove([layout.plan, layout.oldSchedule]);
  for (const prefix of [layout.rows, layout.root]) {
    for await (const page of statePages(store, prefix)) await remove(page.map(({ key }) => key));
  }
}
