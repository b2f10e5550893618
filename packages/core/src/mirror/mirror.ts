import { encodeValue } from "../catch-up/state";
import { HooksError } from "../errors/hooks-error";
import { reporter } from "../errors/report";
import { DEFAULT_LEASE_MS, Lease } from "../idempotency/lease";
import { refuseUnknownOptions } from "../options/names";
import { assertOption, MAX_TIMER_MS, nonBlank, wholeNumber } from "../options/values";
import { wrapStore } from "../store/wrapper";
import { doubling, sleep, withJitter, withTimeLimit } from "../time/clock";
import { Sleeper } from "../time/sleeper";
import { forgetState } from "./forget";
import { type LastEvent, type Layout, layoutOf, readOverview } from "./layout";
import { Pass, type PassSettings } from "./pass";
import type { Mirror, MirrorOptions, SyncResult } from "./types";
import { nextDueAt, Wakes } from "./wakes";

const DEFAULT_BUDGET_MS = 60_000;
const RETRY_BUSY_MS = 1000;
/** A burst is read once it has paused for this long, or has lasted for the longest wait. */
const BURST_PAUSE_MS = 200;
const LONGEST_BURST_WAIT_MS = 5000;

const toDate = (ms: number | undefined): Date | undefined => (ms === undefined ? undefined : new Date(ms));

/**
 * Keeps a table of yours equal to a provider's data. It is right with no webhooks at all; events only make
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
 *       await tx.query("DELETE FROM tasks WHERE id = $1", [change.id]);
 *       if (change.type === "upsert") await tx.query("INSERT INTO tasks VALUES ($1, $2)", [change.id, change.row]);
 *     }
 *   },
 * });
 * await mirror.run();
 * ```
 */
export function createMirror<Change, Event, Tx>(options: MirrorOptions<Change, Event, Tx>): Mirror<Event> {
  refuseUnknownOptions("createMirror", options, {
    source: true,
    store: true,
    name: true,
    apply: true,
    intervalMs: true,
    compareIntervalMs: true,
    leaseMs: true,
    onError: true,
    now: true,
  });
  const { source, apply, now = () => Date.now() } = options;
  assertOption(typeof source?.read === "function", "`source` must be the result of a client's `source()`.");
  const store = wrapStore(options.store);
  store.assertTransactional("A mirror");
  assertOption(typeof apply === "function", "`apply` must be a function.");
  const name = nonBlank("name", options.name);
  const leaseMs = wholeNumber("leaseMs", options.leaseMs ?? DEFAULT_LEASE_MS);
  const longest = Number.MAX_SAFE_INTEGER;
  const settings: PassSettings<Change, Tx> = {
    store,
    source,
    apply,
    now,
    intervalMs: wholeNumber("intervalMs", options.intervalMs ?? 300_000),
    compareIntervalMs: wholeNumber("compareIntervalMs", options.compareIntervalMs ?? 86_400_000, 1, longest),
  };
  const report = reporter(name, options.onError);
  const loops = new Set<Sleeper>();
  const locate = async (): Promise<Layout> => layoutOf(name, await source.identity());

  /** Gives `undefined` if another replica is the writer. */
  async function asWriter<Result>(
    task: (layout: Layout, lease: Lease) => Promise<Result>,
  ): Promise<Result | undefined> {
    const layout = await locate();
    const lease = await Lease.claim(store, layout.lease, leaseMs);
    if (typeof lease === "string") return undefined;
    try {
      return await task(layout, lease);
    } finally {
      await lease.end({ to: "pending", afterMs: 0 }).catch((error) => report(error, { kind: "store" }));
    }
  }

  async function makePass(
    insist: boolean,
    budgetMs: number,
    signal: AbortSignal | undefined,
  ): Promise<SyncResult & { errors: unknown[]; starved: boolean }> {
    const result = await withTimeLimit(budgetMs, signal, (budget) =>
      asWriter(async (layout, lease) => {
        const pass = new Pass(settings, layout, lease, (await readOverview(store, layout)).schedule, budget);
        const dueAt = await pass.run(insist, () => signal?.aborted === true);
        const { applied, errors, starved, stuck } = pass;
        const outcome = pass.outOfTime ? "out_of_time" : "complete";
        if (stuck) report(stuck, { kind: "mirror" });
        return {
          outcome,
          applied,
          errors,
          starved,
          nextDueAt: new Date(Math.max(dueAt, now())),
        } as const;
      }),
    );
    return (
      result ?? {
        outcome: "busy",
        applied: 0,
        errors: [],
        starved: false,
        nextDueAt: new Date(now() + RETRY_BUSY_MS),
      }
    );
  }

  const lastNonce = async (): Promise<string | undefined> =>
    (await readOverview(store, await locate())).lastEvent?.nonce;

  /** Waits for the due time, or for an event after `seen` and then a pause in events. */
  async function rest(
    dueAt: number,
    seen: string | undefined,
    sleeper: Sleeper,
    pollMs: number,
    signal?: AbortSignal,
  ): Promise<void> {
    let latest = seen;
    while (latest === seen && now() < dueAt) {
      await sleeper.sleep(Math.min(pollMs, dueAt - now()));
      if (signal?.aborted) return;
      latest = await lastNonce();
    }
    latest = await lastNonce();
    for (let waitedMs = 0; latest !== seen && waitedMs < LONGEST_BURST_WAIT_MS; waitedMs += BURST_PAUSE_MS) {
      await sleep(BURST_PAUSE_MS, signal);
      if (signal?.aborted) return;
      [seen, latest] = [latest, await lastNonce()];
    }
  }

  return {
    async notify(event) {
      const wanted = await source.wakesFor(event);
      if (wanted.length === 0) return;
      const layout = await locate();
      const wakes = new Wakes(store, layout.wakes);
      const last: LastEvent = { at: now(), nonce: crypto.randomUUID() };
      const writes = wanted.map((wake) => wakes.writeFor(wake, last.at, last.nonce));
      await store.overwriteState([...writes, { key: layout.lastEvent, value: encodeValue(last) }]);
      for (const sleeper of loops) sleeper.wake();
    },

    async sync(limits = {}) {
      refuseUnknownOptions("sync", limits, { budgetMs: true, signal: true });
      const { budgetMs = DEFAULT_BUDGET_MS, signal } = limits;
      const {
        errors,
        starved: _,
        ...result
      } = await makePass(true, wholeNumber("budgetMs", budgetMs), signal);
      if (errors.length === 0) return result;
      for (const error of errors.slice(1)) report(error, { kind: "mirror" });
      throw errors[0];
    },

    async run(loop = {}) {
      refuseUnknownOptions("run", loop, { signal: true, pollMs: true });
      const { signal, pollMs = 2000 } = loop;
      wholeNumber("pollMs", pollMs);
      const sleeper = new Sleeper();
      loops.add(sleeper);
      signal?.addEventListener("abort", sleeper.wake);
      let budgetMs = DEFAULT_BUDGET_MS;
      for (let failures = 0, first = true; !signal?.aborted; ) {
        try {
          const seen = await lastNonce();
          const pass = await makePass(first, budgetMs, signal);
          [first, failures] = [false, 0];
          for (const error of pass.errors) report(error, { kind: "mirror" });
          // The budget is there only so that events get a turn, so it grows to fit the largest step.
          budgetMs = pass.starved ? Math.min(budgetMs * 2, MAX_TIMER_MS) : DEFAULT_BUDGET_MS;
          await rest(pass.nextDueAt.getTime(), seen, sleeper, pollMs, signal);
        } catch (error) {
          report(error, { kind: "mirror" });
          await sleep(withJitter(doubling(++failures, 250, 10_000)), signal);
        }
      }
      signal?.removeEventListener("abort", sleeper.wake);
      loops.delete(sleeper);
    },

    async status() {
      const layout = await locate();
      const { schedule, lastEvent } = await readOverview(store, layout);
      const { lastError } = schedule;
      return {
        lastCompleteAt: toDate(schedule.lastCompleteAt),
        lastComparedAt: toDate(schedule.lastComparedAt),
        lastEventAt: toDate(lastEvent?.at),
        lastChangeAt: toDate(schedule.lastChangeAt),
        lastError: lastError && { at: new Date(lastError.at), message: lastError.message },
        nextDueAt: new Date(
          Math.max(nextDueAt(schedule, await new Wakes(store, layout.wakes).list()), now()),
        ),
      };
    },

    async forget(extent = {}) {
      refuseUnknownOptions("forget", extent, { everything: true });
      const { everything = false } = extent;
      if (await asWriter((layout) => forgetState(store, layout, everything).then(() => true))) return;
      throw new HooksError(
        "in_progress",
        "The mirror is in the middle of a pass. Stop it, or try again shortly.",
      );
    },
  };
}
