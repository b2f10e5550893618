import { decodeValue } from "../catch-up/state";
import type { WrappedStore } from "../store/wrapper";
import { doubling, withJitter } from "../time/clock";
import type { Layout } from "./layout";
import type { Coverage } from "./source";

/** A mirror's own saved state. Times are milliseconds since the Unix epoch. */
export interface Plan {
  /** When a writer is next needed. It is 0 while one is at work, so that another takes over if it dies. */
  dueAt: number;
  /** The nonce of the last event whose tasks have been queued. */
  seenEvent?: string | undefined;
  selection?: string | undefined;
  /** The mark of the latest listing. */
  mark: number;
  /** What the source has covered, and what of that is known to be in the copy. */
  covered: Coverage;
  shown: Coverage;
  /** Coverage up to an earlier time than this is not believed. */
  coveredFrom?: number;
  /** Set when everything fails, as in an outage. Only deletions and new events are tried meanwhile. */
  pause?: { kind: "read" | "write"; until: number; count: number } | undefined;
  load?: { startedAt: number; rows: number; waiting: number } | undefined;
  /** When the oldest deletion request or revocation in the queue arrived. */
  oldestDeletionAt?: number | undefined;
  lastChangeAt?: number | undefined;
  lastError?: { at: number; message: string } | undefined;
}

export interface LastEvent {
  at: number;
  nonce: string;
}

/** What others may write while a turn runs. */
export interface News {
  lastEvent: LastEvent | undefined;
  /** As stored. */
  budget: string | null;
}

/** What a turn starts from. */
export interface Start extends News {
  plan: Plan;
}

/** What is still of use in release 0.1.0's schedule. */
interface OldSchedule extends Pick<Plan, "lastChangeAt" | "lastError"> {
  lastCompleteAt?: number;
  lastComparedAt?: number;
  catchUp?: { dueAt: number };
}

/** Above every comparison number that release 0.1.0 stamps rows with, so that it sweeps none that we saw. */
const FIRST_MARK = 1e9;

function firstPlan({ lastCompleteAt, lastComparedAt, lastChangeAt, lastError }: OldSchedule): Plan {
  const shown = { checkedAt: lastCompleteAt, completeAt: lastCompleteAt, comparedAt: lastComparedAt };
  return { dueAt: 0, mark: FIRST_MARK, covered: {}, shown, lastChangeAt, lastError };
}

export async function readPlan(store: WrappedStore, layout: Layout): Promise<Start & { dueAt: number }> {
  const keys = [layout.plan, layout.oldSchedule, layout.lastEvent, layout.budget];
  const [saved, old, event, budget = null] = await store.readState(keys);
  const plan = saved ? decodeValue<Plan>(saved) : firstPlan(old ? decodeValue(old) : {});
  const lastEvent = event ? decodeValue<LastEvent>(event) : undefined;
  return { plan, lastEvent, budget, dueAt: lastEvent?.nonce === plan.seenEvent ? plan.dueAt : 0 };
}

export async function readNews(store: WrappedStore, layout: Layout): Promise<News> {
  const [event, budget = null] = await store.readState([layout.lastEvent, layout.budget]);
  return { lastEvent: event ? decodeValue<LastEvent>(event) : undefined, budget };
}

/** Ranks the roots of one mirror: that of this release first, and then the one that 0.1.0 used last. */
export async function rankOf(store: WrappedStore, layout: Layout): Promise<number> {
  const [plan, old] = await store.readState([layout.plan, layout.oldSchedule]);
  if (plan) return Infinity;
  return old ? (decodeValue<OldSchedule>(old).catchUp?.dueAt ?? 0) : 0;
}

/** The later of each pair of times, leaving out those of `more` that are before `from`. */
export function later(known: Coverage, more: Coverage, from = -Infinity): Coverage {
  const pick = (name: keyof Coverage): number | undefined => {
    const time = more[name];
    return time !== undefined && time >= from ? Math.max(time, known[name] ?? time) : known[name];
  };
  return {
    checkedAt: pick("checkedAt"),
    completeAt: pick("completeAt"),
    comparedAt: pick("comparedAt"),
    onPaceAt: pick("onPaceAt"),
  };
}

export function backoffMs(failures: number, maxMs: number): number {
  return withJitter(doubling(failures, 1000, maxMs));
}
