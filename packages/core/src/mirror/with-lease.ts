import { Lease } from "../idempotency/lease";
import type { Layout } from "./layout";
import type { SharedSettings } from "./settings";

/** How soon to ask again for a lease that another replica holds. */
export const RETRY_BUSY_MS = 1000;

/** Runs a task as a mirror's only writer. Gives `"busy"` if another replica is the writer. */
export async function withLease<Result>(
  { store, leaseMs }: SharedSettings,
  layout: Layout,
  onStoreError: (error: unknown) => void,
  task: (lease: Lease) => Promise<Result>,
): Promise<Result | "busy"> {
  const lease = await Lease.claim(store, layout.lease, leaseMs);
  if (typeof lease === "string") return "busy";
  try {
    return await task(lease);
  } finally {
    await lease.end({ to: "pending", afterMs: 0 }).catch(onStoreError);
  }
}
