import type { Report } from "../../errors/report";
import type { Lease } from "../../idempotency/lease";
import { assertOption } from "../../options/values";
import type { Budget } from "../budget";
import { isPressing } from "../due";
import { codeAndMessage, summaryOf } from "../failures";
import { backoffMs, readPlan } from "../plan";
import { budgetFor, type Settings, type SharedSettings } from "../settings";
import { Refusal } from "../target";
import { Turn, type TurnOptions } from "../turn";
import { type Release, withLease } from "../with-lease";
import { type Directory, type Leaving, nameOf, type Standing } from "./directory";
import { Removal, RowRefused } from "./removal";
import type { MirrorMember } from "./types";

export type MemberTurn = Pick<TurnOptions, "signal" | "pollMs" | "eager" | "shouldGiveWay">;

/** A tenant that must wait longer than this on its rate limit gives up its place. */
const PATIENCE_MS = 2000;
const AHEAD_MS = 60_000;

/** Which data it is, where that can be told without asking for the credentials. */
function feedOf({ source }: Pick<Settings<unknown>, "source">): string | undefined {
  const { feed } = source.identity;
  return typeof feed === "string" ? feed : undefined;
}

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
    return withLease(this.#shared, layout, this.#onError(member, "store"), async (lease, release) => {
      const { membership, standing } = await this.#directory.read(member);
      try {
        if (membership?.leaving)
          return { applied: await this.#remove(member, lease, standing, membership.leaving) };
        if (!membership || !how) return { applied: 0 };
        return { applied: await this.#takeTurn(member, { lease, release }, standing, how) };
      } catch (thrown) {
        const error = thrown instanceof Refusal ? thrown.error : thrown;
        // If even this fails, the fault is the store's or the lease's, and not the member's.
        const shown = thrown instanceof RowRefused ? thrown.summary : error;
        await this.#putOff(member, release, shown).catch(() => Promise.reject(error));
        if (how) this.#onError(member)(error);
        return { applied: 0, failure: { error } };
      }
    });
  }

  async #settingsOf(member: MirrorMember, { feed }: Standing): Promise<Settings<Change>> {
    const settings = await this.#settingsFor(member);
    assertOption(
      feed === undefined || feed === (feedOf(settings) ?? feed),
      `\`source\` gives other data for this member than the copy was made from (${feed}). ` +
        "Point it back, remove the member, and then add it again.",
    );
    return settings;
  }

  async #putOff(member: MirrorMember, release: Release, error: unknown): Promise<void> {
    // Read again, since a commit whose reply was lost may have moved it.
    const { membership, standing } = await this.#directory.read(member);
    if (membership === undefined) return;
    const now = this.#shared.now();
    const { attempts = 0, since = now } = standing.failure ?? {};
    const moved: Standing = {
      ...standing,
      deletionAt: standing.deletionAt ?? (await this.#directory.wokenForDeletionAt(member)),
      dueAt: now + backoffMs(attempts + 1, this.#shared.intervalMs),
      failure: { ...codeAndMessage(error), attempts: attempts + 1, since },
    };
    await release(this.#directory.moveWrites(member, standing, moved));
  }

  async #takeTurn(
    member: MirrorMember,
    { lease, release }: { lease: Lease; release: Release },
    standing: Standing,
    how: MemberTurn,
  ): Promise<number> {
    const { store, now, intervalMs } = this.#shared;
    const layout = this.#directory.layoutOf(member);
    const [settings, start] = await Promise.all([
      this.#settingsOf(member, standing),
      readPlan(store, layout),
    ]);
    const { plan } = start;
    const tenant = this.#budgets.get(member.scope) ?? { budget: budgetFor(settings), users: 0 };
    let leaving = false;
    const startedAt = Date.now();
    const turn = new Turn(settings, layout, lease, start, {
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
      behindSince: plan.shown.onPaceAt ?? plan.shown.completeAt ?? 0,
      // A member whose first id was wrong can still be put right.
      feed: standing.feed ?? (writer.applied > 0 ? feedOf(settings) : undefined),
      deletionAt: writer.queue.oldestUrgentAt,
      isPressing: [...writer.queue.all()].some(isPressing) || undefined,
      failure: first && {
        code: first.code,
        message: first.message,
        attempts: first.attempts,
        since: first.since,
      },
    };
    await writer.finish(release, this.#directory.moveWrites(member, standing, moved));
    return writer.applied;
  }

  #remove(member: MirrorMember, lease: Lease, standing: Standing, leaving: Leaving): Promise<number> {
    return new Removal(this.#shared, this.#directory, {
      member,
      standing,
      lease,
      settings: () => this.#settingsOf(member, standing),
      onError: this.#onError(member),
    }).run(leaving);
  }
}
