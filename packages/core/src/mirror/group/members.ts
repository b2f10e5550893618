import { deleteState } from "../../catch-up/state";
import type { Report } from "../../errors/report";
import type { Lease } from "../../idempotency/lease";
import type { Budget } from "../budget";
import { codeAndMessage, summaryOf } from "../failures";
import { erase } from "../forget";
import { backoffMs, readPlan } from "../plan";
import { budgetFor, type Settings, type SharedSettings } from "../settings";
import { commit, isStoreFailure, Refusal } from "../target";
import { Turn, type TurnOptions } from "../turn";
import { withLease } from "../with-lease";
import { Writer } from "../writer";
import { type Directory, nameOf, type Standing } from "./directory";
import type { MirrorMember } from "./types";

export type MemberTurn = Pick<TurnOptions, "signal" | "pollMs" | "eager" | "shouldGiveWay">;

/** A tenant that must wait longer than this on its rate limit gives up its place. */
const PATIENCE_MS = 2000;
const AHEAD_MS = 60_000;

/** Does one member's work under its lease, and keeps its standing in the directory true. */
export class Members<Change> {
  readonly #shared: SharedSettings;
  readonly #directory: Directory;
  readonly #settingsFor: (member: MirrorMember) => Promise<Settings<Change>>;
  readonly #report: Report;
  readonly #turns = new Map<string, Turn<Change>>();
  /** For the tenants that have a turn running here. */
  readonly #budgets = new Map<string, { budget: Budget; users: number }>();

  constructor(
    shared: SharedSettings,
    directory: Directory,
    settingsFor: (member: MirrorMember) => Promise<Settings<Change>>,
    report: Report,
  ) {
    this.#shared = shared;
    this.#directory = directory;
    this.#settingsFor = settingsFor;
    this.#report = report;
  }

  /** Makes the member's turn look at the store now, if it is running in this process. */
  poke(member: MirrorMember): void {
    this.#turns.get(nameOf(member))?.poke();
  }

  #onError({ scope, id }: MirrorMember, kind: "mirror" | "store" = "mirror"): (error: unknown) => void {
    return (error) => this.#report(error, { kind, scope, sourceId: id });
  }

  /**
   * Gives the member a turn, or with no `how` only finishes its removal. An error that prevents that is recorded
   * in its standing, and given as `failure`.
   */
  serve(
    member: MirrorMember,
    how?: MemberTurn,
  ): Promise<{ applied: number; failure?: { error: unknown } } | "busy"> {
    const layout = this.#directory.layoutOf(member);
    return withLease(this.#shared, layout, this.#onError(member, "store"), async (lease) => {
      const { membership, standing } = await this.#directory.read(member);
      try {
        if (membership?.leaving)
          return { applied: await this.#remove(member, lease, standing, membership.leaving) };
        return { applied: membership && how ? await this.#takeTurn(member, lease, standing, how) : 0 };
      } catch (thrown) {
        if (isStoreFailure(thrown)) throw thrown;
        const failure = thrown instanceof Refusal ? thrown.error : thrown;
        if (how) this.#onError(member)(failure);
        const now = this.#shared.now();
        const { attempts = 0, since = now } = standing.failure ?? {};
        const moved: Standing = {
          completeAt: standing.completeAt,
          dueAt: now + backoffMs(attempts + 1, this.#shared.intervalMs),
          failure: { ...codeAndMessage(failure), attempts: attempts + 1, since },
        };
        await commit(lease, this.#directory.moveWrites(member, standing, moved));
        return { applied: 0, failure: { error: failure } };
      }
    });
  }

  async #takeTurn(member: MirrorMember, lease: Lease, standing: Standing, how: MemberTurn): Promise<number> {
    const { store, now, intervalMs } = this.#shared;
    const layout = this.#directory.layoutOf(member);
    const [settings, { plan }] = await Promise.all([this.#settingsFor(member), readPlan(store, layout)]);
    const tenant = this.#budgets.get(member.scope) ?? { budget: budgetFor(settings), users: 0 };
    let leaving = false;
    const startedAt = Date.now();
    const turn = new Turn(settings, layout, lease, plan, {
      ...how,
      budget: tenant.budget,
      patienceMs: () => PATIENCE_MS,
      aheadMs: how.eager ? intervalMs : AHEAD_MS,
      insist: false,
      shouldGiveWay: () => leaving || how.shouldGiveWay?.() === true,
      onPoll: async () => {
        if (Date.now() - startedAt >= how.pollMs)
          leaving = (await this.#directory.read(member)).membership?.leaving !== undefined;
      },
      onError: this.#onError(member),
    });
    tenant.users++;
    this.#budgets.set(member.scope, tenant);
    this.#turns.set(nameOf(member), turn);
    try {
      await turn.run();
    } finally {
      this.#turns.delete(nameOf(member));
      if (--tenant.users === 0) this.#budgets.delete(member.scope);
    }
    const { writer } = turn;
    const [first] = summaryOf(writer.queue)?.first ?? [];
    const moved: Standing = {
      // Behind those that have been waiting.
      dueAt: Math.max(plan.dueAt, now()),
      completeAt: plan.shown.completeAt ?? 0,
      failure: first && {
        code: first.code,
        message: first.message,
        attempts: first.attempts,
        since: first.since,
      },
    };
    await writer.save(this.#directory.moveWrites(member, standing, moved));
    return writer.applied;
  }

  async #remove(
    member: MirrorMember,
    lease: Lease,
    standing: Standing,
    { deleteRows }: { deleteRows: boolean },
  ): Promise<number> {
    const { store } = this.#shared;
    const layout = this.#directory.layoutOf(member);
    let applied = 0;
    if (deleteRows && (await store.listState(layout.rows, "", 1)).length > 0) {
      const [settings, { plan }] = await Promise.all([this.#settingsFor(member), readPlan(store, layout)]);
      const writer = new Writer(settings, layout, lease, plan, { onError() {}, isRunning: () => false });
      applied = await writer.removeAllRows();
    }
    await erase(store, layout);
    await commit(lease, this.#directory.leaveWrites(member, standing));
    if ((await this.#directory.members(member.scope)).length === 0) await deleteState(store, layout.budget);
    return applied;
  }
}
