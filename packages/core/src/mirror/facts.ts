import { summarizeError } from "../errors/redact";
import type { AppliedFact, MirrorIdentity } from "../observe/facts";
import { isUrgent } from "./admission";
import type { Entry } from "./queue";
import type { Settings } from "./settings";
import type { Priority } from "./source";
import { Refusal } from "./target";

// What a mirror tells its observers. A task's key and `about` name subjects, so they are left out.

function identityOf({ name, member }: Settings<unknown>, priority: Priority): MirrorIdentity {
  return { name, ...(member && { scope: member.scope, sourceId: member.id }), priority };
}

/** Make it before the target has the changes, since it may edit them, and tell it once they have committed. */
export function appliedFact<Change>(
  settings: Settings<Change>,
  priority: Priority,
  changes: readonly Change[],
): AppliedFact | undefined {
  if (settings.audience === undefined || changes.length === 0) return undefined;
  const counts = { upserts: 0, deletes: 0, drops: 0 };
  for (const change of changes) counts[`${settings.source.effectOf(change).type}s`]++;
  return { type: "applied", ...identityOf(settings, priority), ...counts };
}

export function tellFinished(settings: Settings<unknown>, { priority, saved }: Entry): void {
  if (!isUrgent(priority)) return;
  settings.audience?.tell({
    type: "deletion_applied",
    ...identityOf(settings, priority),
    ageMs: Math.max(0, settings.now() - saved.at),
  });
}

export function tellFailed(
  settings: Settings<unknown>,
  { priority }: Entry,
  attempt: number,
  error: unknown,
): void {
  settings.audience?.tell({
    type: "task_failed",
    ...identityOf(settings, priority),
    attempt,
    error: summarizeError(error),
  });
}

/** Runs a task inside the observers' `wrap`. To them, a task that gives way has not failed. */
export function observeTask<Result>(
  settings: Settings<unknown>,
  { priority, signal }: { priority: Priority; signal: AbortSignal },
  task: () => Promise<Result>,
): Promise<Result> {
  if (settings.audience === undefined) return task();
  const work = { type: "mirror" as const, ...identityOf(settings, priority) };
  const causeOf = (thrown: unknown): unknown => (thrown instanceof Refusal ? thrown.error : thrown);
  return settings.audience.wrapAbortable(work, signal, task, causeOf);
}
