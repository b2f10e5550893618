import { moveState } from "../catch-up/home";
import { deleteState, encodeValue } from "../catch-up/state";
import type { Lease } from "../idempotency/lease";
import type { WrappedStore } from "../store/wrapper";
import { withUnknownContent } from "./copy";
import type { Layout } from "./layout";
import { readPlan } from "./plan";
import { commit } from "./target";

/**
 * Takes over what was known under another address: the rows that the copy may hold, the source's state with its
 * deletion requests, and the events that were never read. The copy then has to be compared again.
 */
export async function takeOver(store: WrappedStore, from: Layout, to: Layout, lease: Lease): Promise<void> {
  const { plan } = await readPlan(store, to);
  const doubted = { ...plan, dueAt: 0, seenEvent: "none yet", covered: {}, shown: {} };
  await commit(lease, [{ key: to.plan, value: encodeValue(doubted) }]);
  await moveState(store, from.rows, to.rows, ({ value }) => withUnknownContent(value));
  for (const part of ["source", "tasks", "allWakes"] as const) await moveState(store, from[part], to[part]);
  await deleteState(store, from.root);
}
