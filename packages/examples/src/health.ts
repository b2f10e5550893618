import type { InboxControls, Mirror } from "@hooks/core";

const MINUTE_MS = 60_000;

async function problemsOf<Event>(inbox: InboxControls<Event>, mirror: Mirror<Event>): Promise<string[]> {
  const [events, copy] = await Promise.all([inbox.status(), mirror.status()]);
  const checkedAt = copy.lastCheckedAt ?? copy.load?.startedAt;
  const problems: string[] = [];
  if (events.dead > 0) problems.push("dead_letters");
  if (events.oldestPendingMs > 5 * MINUTE_MS) problems.push("backlog");
  if (!checkedAt || Date.now() - checkedAt.getTime() > 60 * MINUTE_MS) problems.push("stale_copy");
  if (copy.failingCount > 0) problems.push("failing_reads");
  if ((copy.oldestDeletionMs ?? 0) > 5 * MINUTE_MS) problems.push("stuck_deletion");
  return problems;
}

/** For a monitor, not a load balancer: a replica with a backlog must go on taking deliveries. */
export async function health<Event>(inbox: InboxControls<Event>, mirror: Mirror<Event>): Promise<Response> {
  const problems = await problemsOf(inbox, mirror).catch(() => ["store_unavailable"]);
  // Only the names: a status can hold the ids of patients.
  return Response.json({ problems }, { status: problems.length > 0 ? 503 : 200 });
}
