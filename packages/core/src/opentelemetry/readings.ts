import type { InboxStatus } from "../inbox/held-events";
import type { MirrorGroupStatus } from "../mirror/group/types";
import type { MirrorStatus } from "../mirror/types";
import type { Watched } from "../observe/observer";

/** Each gauge's unit and description. In all of them, higher is worse. */
export const GAUGES = {
  "hooks.inbox.pending": ["{event}", "Events that wait for a first attempt or a retry."],
  "hooks.inbox.running": ["{event}", "Events that a worker holds."],
  "hooks.inbox.dead": ["{event}", "Dead letters."],
  "hooks.inbox.oldest_pending_age": ["s", "How long the oldest pending event has been in the inbox."],
  "hooks.mirror.staleness": ["s", "Time since the copy was last complete."],
  "hooks.mirror.check_age": ["s", "Time since everything was last looked at."],
  "hooks.mirror.failing": ["{task}", "Rows, feeds and other reads that wait to be tried again."],
  "hooks.mirror.oldest_deletion_age": ["s", "How long the oldest deletion or ended consent has waited."],
  "hooks.mirror.event_silence": ["s", "Time from the last event to the last change after it."],
  "hooks.group.stale": ["{member}", "Members whose copies have fallen behind."],
  "hooks.group.failing": ["{member}", "Members in which something is failing."],
  "hooks.group.overdue": ["s", "How long the next member has been due."],
} as const;

export type Readings = Partial<Record<keyof typeof GAUGES, number>>;

const secondsBetween = (from: Date | number, to: Date | number): number =>
  Math.max(0, Number(to) - Number(from)) / 1000;

const ofInbox = (status: InboxStatus): Readings => ({
  "hooks.inbox.pending": status.pending,
  "hooks.inbox.running": status.running,
  "hooks.inbox.dead": status.dead,
  "hooks.inbox.oldest_pending_age": status.oldestPendingMs / 1000,
});

/** What has never happened counts from when the watch began, so that it raises an alert too. */
const ofMirror = (status: MirrorStatus, since: number): Readings => ({
  "hooks.mirror.staleness": secondsBetween(
    status.lastCompleteAt ?? status.load?.startedAt ?? since,
    Date.now(),
  ),
  "hooks.mirror.check_age": secondsBetween(
    status.lastCheckedAt ?? status.load?.startedAt ?? since,
    Date.now(),
  ),
  "hooks.mirror.failing": status.failingCount,
  "hooks.mirror.oldest_deletion_age": (status.oldestDeletionMs ?? 0) / 1000,
  "hooks.mirror.event_silence": secondsBetween(status.lastEventAt ?? since, status.lastChangeAt ?? 0),
});

const ofGroup = (status: MirrorGroupStatus): Readings => ({
  "hooks.group.stale": status.stale.length,
  "hooks.group.failing": status.failing.length,
  "hooks.mirror.oldest_deletion_age": (status.oldestDeletionMs ?? 0) / 1000,
  "hooks.group.overdue": secondsBetween(status.nextDueAt ?? Infinity, Date.now()),
});

export async function read(watched: Watched, since: number): Promise<Readings> {
  if (watched.type === "inbox") return ofInbox(await watched.status());
  if (watched.type === "mirror") return ofMirror(await watched.status(), since);
  return ofGroup(await watched.status());
}
