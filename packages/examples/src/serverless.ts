import type { Inbox, Mirror } from "@hooks/core";

/** Call it every minute, from a function that may run for a minute. Overlapping calls are safe. */
export async function cron<Event, Tx>(
  inbox: Inbox<Event, Tx>,
  mirror: Mirror<Event>,
): Promise<{ more: boolean }> {
  const { more } = await inbox.drain(mirror.notify, { budgetMs: 15_000 });
  // `sync` always makes a pass, so ask first to spare the provider's rate limit.
  if ((await mirror.status()).nextDueAt > new Date()) return { more };
  const { outcome } = await mirror.sync({ budgetMs: 35_000 });
  return { more: more || outcome === "out_of_time" };
}
