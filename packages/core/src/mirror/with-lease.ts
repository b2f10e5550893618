import { type Ending, Lease } from "../idempotency/lease";
import type { StateWrite } from "../store/contract";
import type { Layout } from "./layout";
import type { SharedSettings } from "./settings";
import { commit } from "./target";

/** How soon to ask again for a lease that another replica holds. */
export const RETRY_BUSY_MS = 1000;

const RELEASED: Ending = { to: "pending", afterMs: 0 };

/** Commits a writer's last writes, and gives up its lease in the same transaction. */
export type Release = (writes: readonly StateWrite[]) => Promise<void>;

/** Runs a task as a mirror's only writer. Gives `"busy"` if another replica is the writer. */
export async function withLease<Result>(
  { store, leaseMs }: SharedSettings,
  layout: Layout,
  onStoreError: (error: unknown) => void,
  task: (lease: Lease, release: Release) => Promise<Result>,
): Promise<Result | "busy"> {
  const lease = await Lease.claim(store, layout.lease, leaseMs);
  if (typeof lease === "string") return "busy";
  let isReleased = false;
  try {
    return await task(lease, async (writes) => {
      await commit(lease, writes, { ending: RELEASED });
      isReleased = true;
    });
  } finally {
    if (!isReleased) await lease.end(RELEASED).catch(onStoreError);
  }
}
