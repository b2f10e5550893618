import { Home, type Roots } from "../catch-up/home";
import { encodeValue } from "../catch-up/state";
import { HooksError } from "../errors/hooks-error";
import { reporter, safeSummary } from "../errors/report";
import type { Lease } from "../idempotency/lease";
import { refuseUnknownOptions } from "../options/names";
import { wholeNumber } from "../options/values";
import { doubling, sleep, withJitter, withTimeLimit } from "../time/clock";
import { Sleeper } from "../time/sleeper";
import { erase, startAgain } from "./forget";
import { type Layout, layoutOf } from "./layout";
import { takeOver } from "./old-addresses";
import { rankOf, readPlan } from "./plan";
import {
  assertSource,
  budgetFor,
  DEFAULT_BUDGET_MS,
  type Settings,
  SHARED_OPTIONS,
  sharedSettings,
} from "./settings";
import { readStatus } from "./status";
import { commit } from "./target";
import { Turn, type TurnOptions } from "./turn";
import type { Mirror, MirrorOptions, MirrorStatus, SyncResult } from "./types";
import { wakeWrites } from "./wakes";
import { RETRY_BUSY_MS, type Release, withLease } from "./with-lease";

const DEFAULT_POLL_MS = 2000;
/** `run` keeps the lease through the rest of a rate limit's minute. */
const RUN_PATIENCE_MS = 65_000;
const RUN_AHEAD_MS = 10_000;
/** How often a writer looks for state that release 0.1.0 has left under another address. */
const FIND_AGAIN_AFTER_MS = 300_000;

function budgetExhausted(): HooksError {
  return new HooksError(
    "budget_exhausted",
    "`sync` ran out of time before it could save anything. If this recurs, raise `budgetMs`.",
  );
}

/**
 * Keeps a copy of yours equal to a provider's data. It is right with no webhooks at all; events only make
 * it prompt. The exception is a deletion request, which only an event can bring.
 *
 * @example
 * ```ts
 * import { bottariClient } from "@hooks/bottari";
 * import { createMirror } from "@hooks/core";
 * import { postgresStore } from "@hooks/core/postgres";
 * import pg from "pg";
 *
 * const mirror = createMirror({
 *   source: bottariClient({ token: process.env.BOTTARI_TOKEN }).source({ dataSourceId: "exampleDb001" }),
 *   store: postgresStore(new pg.Pool()),
 *   name: "tasks",
 *   async apply(changes, tx) {
 *     for (const change of changes) {
 *       const key = [change.dataSourceId, change.id];
 *       await tx.query("DELETE FROM tasks WHERE data_source_id = $1 AND id = $2", key);
 *       if (change.type === "upsert") await tx.query("INSERT INTO tasks VALUES ($1, $2, $3)", [...key, change.row]);
 *     }
 *   },
 * });
 * await mirror.run();
 * ```
 */
export function createMirror<Change, Event, Tx>(options: MirrorOptions<Change, Event, Tx>): Mirror<Event> {
  refuseUnknownOptions("createMirror", options, SHARED_OPTIONS);
  const { source } = options;
  assertSource(source, "`source`");
  const shared = sharedSettings(options);
  const target = options.apply ? { apply: options.apply } : { send: options.send };
  const settings: Settings<Change> = { ...shared, source, target };
  const { store, name, now, intervalMs, audience } = settings;
  const report = reporter(name, options.onError, audience);
  const onError = (error: unknown): void => report(error, { kind: "mirror" });
  const budget = budgetFor(settings);
  const home = new Home(store, ["mirror", name], source.identity, (root) => rankOf(store, layoutOf(root)));
  /** What a `notify` in this process wakes. */
  const listeners = new Set<() => void>();
  let found: Roots | undefined;
  let findAgainAt = 0;
  const watch = (): (() => void) | undefined => audience?.watch({ type: "mirror", name, status });
  let stopWatching = watch();

  async function locate(how: "find" | "open"): Promise<Roots> {
    if (found) return found;
    const roots = await home[how]();
    if (home.isKnown) found = roots;
    return roots;
  }

  async function status(): Promise<MirrorStatus> {
    return readStatus(settings, layoutOf((await locate("find")).root), source);
  }

  function asWriter<Result>(
    layout: Layout,
    task: (lease: Lease, release: Release) => Promise<Result>,
  ): Promise<Result | "busy"> {
    return withLease(settings, layout, (error) => report(error, { kind: "store" }), task);
  }

  async function takeOverOthers(roots: Roots, lease: Lease): Promise<void> {
    for (const other of roots.others.splice(0).map(layoutOf)) {
      await asWriter(other, () => takeOver(store, other, layoutOf(roots.root), lease));
    }
  }

  async function saveLastError(layout: Layout, lease: Lease, error: unknown): Promise<void> {
    const { plan } = await readPlan(store, layout);
    const lastError = { at: now(), message: safeSummary(error) };
    await commit(lease, [{ key: layout.plan, value: encodeValue({ ...plan, lastError }) }]);
  }

  async function takeTurn(
    how: Omit<TurnOptions, "budget">,
    isStuck = (): boolean => false,
  ): Promise<SyncResult & { layout: Layout }> {
    stopWatching ??= watch();
    if (Date.now() >= findAgainAt) found = undefined;
    if (found === undefined) findAgainAt = Date.now() + FIND_AGAIN_AFTER_MS;
    const roots = await locate("open");
    const layout = layoutOf(roots.root);
    const result = await asWriter(layout, async (lease, release): Promise<SyncResult> => {
      await takeOverOthers(roots, lease);
      const start = await readPlan(store, layout);
      const turn = new Turn(settings, layout, lease, start, { ...how, budget });
      listeners.add(turn.poke);
      const outcome = await turn
        .run()
        .finally(() => listeners.delete(turn.poke))
        .catch(async (error: unknown) => {
          // This fails too if the store is down, but not if only `apply` lost its connection.
          if (!lease.lost) await saveLastError(layout, lease, error).catch(() => {});
          throw error;
        });
      if (outcome === "out_of_time" && !turn.hasProgressed && isStuck())
        turn.writer.failures.report(budgetExhausted());
      await turn.writer.finish(release);
      return {
        outcome,
        applied: turn.writer.applied,
        nextDueAt: new Date(Math.max(start.plan.dueAt, now())),
      };
    });
    if (result !== "busy") return { ...result, layout };
    return { outcome: "busy", applied: 0, nextDueAt: new Date(now() + RETRY_BUSY_MS), layout };
  }

  /** Waits until there is work, which an event or another replica can bring forward. */
  async function rest(layout: Layout, sleeper: Sleeper, pollMs: number, signal?: AbortSignal): Promise<void> {
    while (!signal?.aborted) {
      const { dueAt } = await readPlan(store, layout);
      if (dueAt <= now()) return;
      await sleeper.sleep(Math.min(pollMs, dueAt - now()));
    }
  }

  return {
    async notify(event) {
      const tasks = await source.tasksFor(event);
      if (tasks.length === 0) return;
      await store.overwriteState(wakeWrites(layoutOf((await locate("open")).root), tasks, now()));
      for (const wake of listeners) wake();
    },

    async sync(limits = {}) {
      refuseUnknownOptions("sync", limits, { budgetMs: true, signal: true });
      const budgetMs = wholeNumber("budgetMs", limits.budgetMs ?? DEFAULT_BUDGET_MS);
      const endAt = Date.now() + budgetMs;
      const failures: unknown[] = [];
      const { layout: _, ...result } = await withTimeLimit(budgetMs, limits.signal, (signal) =>
        takeTurn(
          {
            signal,
            pollMs: DEFAULT_POLL_MS,
            // A longer wait would leave little time to use what it waited for.
            patienceMs: () => (endAt - Date.now()) / 2,
            aheadMs: intervalMs,
            eager: true,
            insist: true,
            onError(error, failed) {
              if (failed && failures.length === 0) failures.push(error);
              else onError(error);
            },
          },
          () => !limits.signal?.aborted,
        ),
      ).catch((error: unknown) => {
        failures.forEach(onError);
        throw error;
      });
      if (failures.length > 0) throw failures[0];
      return result;
    },

    async run(loop = {}) {
      refuseUnknownOptions("run", loop, { signal: true, pollMs: true });
      const { signal } = loop;
      const pollMs = wholeNumber("pollMs", loop.pollMs ?? DEFAULT_POLL_MS);
      const how = {
        signal,
        pollMs,
        patienceMs: () => RUN_PATIENCE_MS,
        aheadMs: RUN_AHEAD_MS,
        eager: false,
        onError,
      };
      const sleeper = new Sleeper();
      listeners.add(sleeper.wake);
      signal?.addEventListener("abort", sleeper.wake);
      for (let failures = 0, insist = true; !signal?.aborted; ) {
        try {
          const { outcome, layout } = await takeTurn({ ...how, insist });
          [insist, failures] = [false, 0];
          if (outcome === "busy") await sleeper.sleep(Math.min(pollMs, RETRY_BUSY_MS));
          await rest(layout, sleeper, pollMs, signal);
        } catch (error) {
          onError(error);
          await sleep(withJitter(doubling(++failures, 250, 10_000)), signal);
        }
      }
      signal?.removeEventListener("abort", sleeper.wake);
      listeners.delete(sleeper.wake);
    },

    status,

    async forget(extent = {}) {
      refuseUnknownOptions("forget", extent, { everything: true });
      const roots = await home.find();
      const layout = layoutOf(roots.root);
      const result = await asWriter(layout, async (lease) => {
        if (extent.everything) {
          for (const root of [...roots.others, roots.root]) await erase(store, layoutOf(root), lease);
          // A tenant that has left must not raise alerts as a stale copy.
          stopWatching?.();
          stopWatching = undefined;
        } else if ((await store.listState(roots.root, "", 1)).length > 0) {
          await takeOverOthers(roots, lease);
          await startAgain(store, layout, lease, source);
        }
      });
      if (result === "busy")
        throw new HooksError(
          "in_progress",
          "A replica is writing this mirror. Stop it, or try again shortly.",
        );
    },
  };
}
