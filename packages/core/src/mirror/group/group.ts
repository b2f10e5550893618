import { encodeValue } from "../../catch-up/state";
import { HooksError } from "../../errors/hooks-error";
import { reporter } from "../../errors/report";
import { refuseUnknownOptions } from "../../options/names";
import { assertOption, nonBlank, wholeNumber } from "../../options/values";
import type { StateWrite } from "../../store/contract";
import { sleep, unlessAborted, withTimeLimit } from "../../time/clock";
import { isUrgent } from "../admission";
import { assertSource, DEFAULT_BUDGET_MS, type Settings, SHARED_OPTIONS, sharedSettings } from "../settings";
import type { MirrorSource } from "../source";
import { readStatus } from "../status";
import { type Target, timedOut, withLastArgument } from "../target";
import { wakeWrites } from "../wakes";
import { Directory, type Membership } from "./directory";
import { Dispatcher, type DispatchOptions } from "./dispatcher";
import { Members } from "./members";
import type { MirrorGroup, MirrorGroupOptions, MirrorMember } from "./types";

const DEFAULT_POLL_MS = 1000;
const RETRY_REMOVAL_MS = 100;
/** A `source` that hung would keep its member's lease, and one of the replica's places. */
const SOURCE_LIMIT_MS = 10_000;

function checked(owner: string, member: MirrorMember): MirrorMember {
  refuseUnknownOptions(owner, member, { scope: true, id: true });
  return { scope: nonBlank("scope", member.scope), id: nonBlank("id", member.id) };
}

/**
 * Keeps copies of any number of sources, which come and go, on any number of replicas. One tenant's long load,
 * revoked token or rate limit holds up no other.
 *
 * @example
 * ```ts
 * import type { BottariClient } from "@hooks/bottari";
 * import { createMirrorGroup, memoryStore } from "@hooks/core";
 *
 * export async function mirrorAll(clientOf: (tenant: string) => BottariClient): Promise<void> {
 *   const mirrors = createMirrorGroup({
 *     store: memoryStore(),
 *     name: "rows",
 *     source: ({ scope, id }) => clientOf(scope).source({ dataSourceId: id }),
 *     apply: (changes, _tx, { scope }) => console.log(scope, changes.length),
 *   });
 *   await mirrors.add({ scope: "acme", id: "exampleDb001" });
 *   await mirrors.run();
 * }
 * ```
 */
export function createMirrorGroup<Change, Event, Tx>(
  options: MirrorGroupOptions<Change, Event, Tx>,
): MirrorGroup<Event> {
  refuseUnknownOptions("createMirrorGroup", options, { ...SHARED_OPTIONS, concurrency: true });
  assertOption(
    typeof options.source === "function",
    "`source` must be a function that gives a member's source.",
  );
  const shared = sharedSettings(options);
  const concurrency = wholeNumber("concurrency", options.concurrency ?? 8, 1, 1000);
  const { store, name, now, intervalMs, leaseMs, audience } = shared;
  const report = reporter(name, options.onError, audience);
  const directory = new Directory(store, name);
  const members = new Members(shared, directory, settingsFor, report);
  const dispatchers = new Set<Dispatcher>();

  async function sourceOf(member: MirrorMember): Promise<MirrorSource<Change, Event>> {
    const source = await withTimeLimit(
      SOURCE_LIMIT_MS,
      undefined,
      async (signal) => unlessAborted(options.source({ ...member }), signal),
      timedOut("`source`", SOURCE_LIMIT_MS),
    );
    assertSource(source, "What `source` gives");
    return source;
  }

  async function settingsFor(member: MirrorMember): Promise<Settings<Change>> {
    const { apply, send } = options;
    const target: Target<Change> = apply
      ? { apply: withLastArgument(apply, { ...member }) }
      : { send: (changes, context) => send(changes, context, { ...member }) };
    return { ...shared, source: await sourceOf(member), target, member };
  }

  async function dispatch(
    how: Pick<DispatchOptions, "signal" | "pollMs" | "once">,
  ): Promise<[boolean, number]> {
    const onError = (error: unknown): void => report(error, { kind: "store" });
    const dispatcher = new Dispatcher(shared, directory, members, { ...how, concurrency, onError });
    dispatchers.add(dispatcher);
    const isDone = await dispatcher.run().finally(() => dispatchers.delete(dispatcher));
    return [isDone, dispatcher.applied];
  }

  /** Waits for a replica that is in the middle of a turn, or whose lease has yet to lapse. */
  async function finishRemoval(member: MirrorMember): Promise<void> {
    for (const giveUpAt = Date.now() + 2 * leaseMs; Date.now() < giveUpAt; await sleep(RETRY_REMOVAL_MS)) {
      const result = await members.serve(member);
      if (result === "busy") continue;
      if (result.failure) throw result.failure.error;
      return;
    }
    throw new HooksError(
      "in_progress",
      "Another replica is still writing this source. It will finish the removal.",
    );
  }

  const group: MirrorGroup<Event> = {
    async add(given) {
      const member = checked("add", given);
      // Refuses a name that is too long now, and not in every turn.
      directory.layoutOf(member);
      if (await directory.add(member)) {
        for (const dispatcher of dispatchers) dispatcher.poke("due");
      } else if ((await directory.read(member)).membership?.leaving) {
        throw new HooksError("in_progress", "This source is still being removed. Add it again shortly.");
      }
    },

    async remove(target) {
      refuseUnknownOptions("remove", target, { scope: true, id: true, deleteRows: true });
      const { deleteRows } = target;
      const scope = nonBlank("scope", target.scope);
      // An id that is `undefined` by mistake must not offboard the whole tenant.
      const id = "id" in target ? nonBlank("id", target.id) : undefined;
      assertOption(typeof (deleteRows ?? false) === "boolean", "`deleteRows` must be `true` or `false`.");
      let leaving: MirrorMember[];
      for (;;) {
        const found = (await directory.members(scope)).filter(
          ({ member }) => id === undefined || member.id === id,
        );
        leaving = found.map(({ member }) => member);
        const writes: StateWrite[] = [];
        for (const { member, membership, entry } of found) {
          const how = {
            ...membership.leaving,
            deleteRows: deleteRows ?? membership.leaving?.deleteRows ?? false,
          };
          writes.push(
            {
              key: entry.key,
              value: encodeValue({ leaving: how } satisfies Membership),
              expect: entry.value,
            },
            await directory.wakeWrite(member, "deletion", now()),
          );
        }
        if (writes.length === 0 || (await store.writeState(writes))) break;
      }
      for (const member of leaving) members.poke(member);
      for (const member of leaving) await finishRemoval(member);
    },

    async notify(event, context) {
      const scope = nonBlank("scope", context?.scope);
      for (;;) {
        const failures: unknown[] = [];
        const woken: MirrorMember[] = [];
        const writes: StateWrite[] = [];
        for (const { member, membership, entry } of await directory.members(scope)) {
          if (membership.leaving?.isClosed) continue;
          try {
            const source = await sourceOf(member);
            const tasks = (await source.tasksFor(event)).filter(
              (task) => !membership.leaving || source.rulesFor(task).priority === "deletion",
            );
            if (tasks.length === 0) continue;
            const urgent = tasks.some((task) => isUrgent(source.rulesFor(task).priority));
            woken.push(member);
            writes.push(
              // So that nothing is left behind for a member that is removed meanwhile.
              { ...entry, expect: entry.value },
              ...wakeWrites(directory.layoutOf(member), tasks, now()),
              await directory.wakeWrite(member, urgent ? "deletion" : "event", now()),
            );
          } catch (error) {
            failures.push(error);
          }
        }
        if (writes.length > 0 && !(await store.writeState(writes))) continue;
        for (const member of woken) members.poke(member);
        if (woken.length > 0) for (const dispatcher of dispatchers) dispatcher.poke("woken");
        if (failures.length > 0) throw failures[0];
        return;
      }
    },

    async run(loop = {}) {
      refuseUnknownOptions("run", loop, { signal: true, pollMs: true });
      const pollMs = wholeNumber("pollMs", loop.pollMs ?? DEFAULT_POLL_MS);
      await dispatch({ signal: loop.signal, pollMs, once: false });
    },

    async sync(limits = {}) {
      refuseUnknownOptions("sync", limits, { budgetMs: true, signal: true });
      const budgetMs = wholeNumber("budgetMs", limits.budgetMs ?? DEFAULT_BUDGET_MS);
      const [isDone, applied] = await withTimeLimit(budgetMs, limits.signal, (signal) =>
        dispatch({ signal, pollMs: DEFAULT_POLL_MS, once: true }),
      );
      const nextDueAt = (await directory.nextDueAt(now())) ?? new Date(now() + intervalMs);
      return { outcome: isDone ? "complete" : "out_of_time", applied, nextDueAt };
    },

    async status(bounds = {}) {
      refuseUnknownOptions("status", bounds, { staleAfterMs: true, limit: true });
      const { staleAfterMs = 3 * intervalMs, limit = 100 } = bounds;
      wholeNumber("staleAfterMs", staleAfterMs, 0, Number.MAX_SAFE_INTEGER);
      return directory.status(Math.max(1, now() - staleAfterMs), wholeNumber("limit", limit, 1, 1000), now());
    },

    async statusOf(given) {
      const member = checked("statusOf", given);
      const { membership, standing } = await directory.read(member);
      if (membership === undefined) return undefined;
      const status = await readStatus(
        shared,
        directory.layoutOf(member),
        await sourceOf(member).catch(() => undefined),
      );
      const { failure, dueAt } = standing;
      if (failure === undefined || status.failingCount > 0) return status;
      // The member could not even be given a turn.
      const failing = [{ ...failure, about: {}, since: new Date(failure.since), retryAt: new Date(dueAt) }];
      return { ...status, failing, failingCount: 1 };
    },
  };
  audience?.watch({ type: "group", name, status: () => group.status({ limit: 1000 }) });
  return group;
}
