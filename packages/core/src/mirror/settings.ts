import { DEFAULT_LEASE_MS } from "../idempotency/lease";
import { Audience } from "../observe/audience";
import type { OptionNames } from "../options/names";
import { assertOption, nonBlank, wholeNumber } from "../options/values";
import { type WrappedStore, wrapStore } from "../store/wrapper";
import { Budget } from "./budget";
import type { MirrorMember } from "./group/types";
import type { MirrorSource } from "./source";
import type { Target } from "./target";
import type { SharedMirrorOptions } from "./types";

/** The checked options that a lone mirror and a group have in common. */
export interface SharedSettings {
  store: WrappedStore;
  name: string;
  now(): number;
  intervalMs: number;
  compareIntervalMs: number;
  checkShare: number;
  leaseMs: number;
  audience: Audience | undefined;
}

/** All that is needed to keep one copy. */
export interface Settings<Change> extends SharedSettings {
  source: MirrorSource<Change, never>;
  target: Target<Change>;
  /** In a group, whose copy it is. */
  member?: MirrorMember;
}

export const SHARED_OPTIONS: OptionNames<
  SharedMirrorOptions<unknown> & Record<"source" | "apply" | "send", 0>
> = {
  source: true,
  store: true,
  name: true,
  apply: true,
  send: true,
  intervalMs: true,
  compareIntervalMs: true,
  checkShare: true,
  leaseMs: true,
  onError: true,
  observer: true,
  now: true,
};

export const DEFAULT_BUDGET_MS = 60_000;

export function sharedSettings<Tx>(
  options: SharedMirrorOptions<Tx> & { apply?: unknown; send?: unknown },
): SharedSettings {
  const { apply, send, checkShare = 0.24, compareIntervalMs = 86_400_000, now = () => Date.now() } = options;
  const store = wrapStore(options.store);
  store.assertTransactional("A mirror");
  assertOption(
    typeof (apply ?? send) === "function" && (apply === undefined || send === undefined),
    "Give one function: `apply` for a copy in the store's database, or `send` for one elsewhere.",
  );
  assertOption(
    typeof checkShare === "number" && checkShare >= 0.01 && checkShare <= 0.8,
    "`checkShare` must be a number from 0.01 to 0.8.",
  );
  const name = nonBlank("name", options.name);
  return {
    store,
    name,
    audience: Audience.of(options.observer, name),
    now,
    checkShare,
    intervalMs: wholeNumber("intervalMs", options.intervalMs ?? 300_000),
    compareIntervalMs: wholeNumber("compareIntervalMs", compareIntervalMs, 1, Number.MAX_SAFE_INTEGER),
    leaseMs: wholeNumber("leaseMs", options.leaseMs ?? DEFAULT_LEASE_MS),
  };
}

export function assertSource(source: MirrorSource<unknown, never>, what: string): void {
  assertOption(
    typeof source?.tasksFor === "function",
    `${what} must be the result of a client's \`source()\`.`,
  );
}

export function budgetFor({ source, checkShare }: Settings<unknown>): Budget {
  return new Budget(() => (source.clock ?? Date).now(), checkShare, source.assumedLimit);
}
