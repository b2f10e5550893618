import { deleteState } from "../../catch-up/state";
import { HooksError } from "../../errors/hooks-error";
import type { Lease } from "../../idempotency/lease";
import { doubling } from "../../time/clock";
import { changeRefused, FAILURES_IN_AN_OUTAGE, type OnTurnError } from "../failures";
import { erase } from "../forget";
import type { Layout } from "../layout";
import { readPlan } from "../plan";
import { budgetFor, type Settings, type SharedSettings } from "../settings";
import type { RowKey } from "../source";
import { commit, Refusal } from "../target";
import { Turn } from "../turn";
import { Writer } from "../writer";
import type { Directory, Leaving, Standing } from "./directory";
import type { MirrorMember } from "./types";

const POLL_MS = 1000;
const MOST_REFUSED_IN_A_ROW = 10_000;

/** The target would not delete a row of a source that is being removed. */
export class RowRefused extends Refusal {
  /** Names the row, and has nothing of the target's message. */
  readonly summary: HooksError;

  constructor(row: RowKey, error: unknown) {
    super(error);
    this.summary = changeRefused({ about: { row: row.join("/") } }, error);
  }
}

export interface RemovalOptions<Change> {
  member: MirrorMember;
  standing: Standing;
  lease: Lease;
  /** Called only if there is work, since the tenant's account may be gone. */
  settings(): Promise<Settings<Change>>;
  onError: OnTurnError;
}

/** One attempt to take a member out of its group. */
export class Removal<Change> {
  #applied = 0;
  readonly #store: SharedSettings["store"];
  readonly #directory: Directory;
  readonly #layout: Layout;
  readonly #options: RemovalOptions<Change>;

  constructor({ store }: SharedSettings, directory: Directory, options: RemovalOptions<Change>) {
    this.#store = store;
    this.#directory = directory;
    this.#layout = directory.layoutOf(options.member);
    this.#options = options;
  }

  /** Gives the number of changes that it applied. */
  async run(leaving: Leaving): Promise<number> {
    const { member, standing, lease } = this.#options;
    let lastEvent: string | null | undefined;
    do {
      [lastEvent] = await this.#store.readState([this.#layout.lastEvent]);
      const refusal = await this.#applyDeletions();
      if (leaving.deleteRows) await this.#removeRows();
      if (refusal) throw refusal;
    } while (!(await this.#directory.close(member, leaving, lastEvent ?? null)));
    await erase(this.#store, this.#layout, lease);
    await commit(lease, this.#directory.leaveWrites(member, standing));
    if (!(await this.#directory.hasMembers(member.scope)))
      await deleteState(this.#store, this.#layout.budget);
    return this.#applied;
  }

  async #holdsAny(prefix: string): Promise<boolean> {
    return (await this.#store.listState(prefix, "", 1)).length > 0;
  }

  /** Applies the deletion requests that are waiting, which need no request. Gives an error if any is left. */
  async #applyDeletions(): Promise<HooksError | undefined> {
    const { lease, onError } = this.#options;
    const start = await readPlan(this.#store, this.#layout);
    if (start.plan.oldestDeletionAt === undefined && !(await this.#holdsAny(this.#layout.allWakes)))
      return undefined;
    const settings = await this.#options.settings();
    const turn = new Turn(settings, this.#layout, lease, start, {
      budget: budgetFor(settings),
      signal: undefined,
      pollMs: POLL_MS,
      patienceMs: () => 0,
      aheadMs: 0,
      eager: true,
      insist: false,
      onlyDeletions: true,
      onError,
    });
    await turn.run();
    const { writer } = turn;
    await writer.save();
    this.#applied += writer.applied;
    const left = [...writer.queue.urgent].find(({ priority }) => priority === "deletion");
    if (left === undefined) return undefined;
    const message = `A deletion request must be applied before this source is removed. ${left.saved.failure?.message}`;
    return new HooksError("change_refused", message, { details: left.about });
  }

  /** Passes a delete for each row that the copy holds. If some are refused, it passes the rest and then throws. */
  async #removeRows(): Promise<void> {
    if (!(await this.#holdsAny(this.#layout.rows))) return;
    const { lease, standing, onError } = this.#options;
    const [settings, { plan }] = await Promise.all([
      this.#options.settings(),
      readPlan(this.#store, this.#layout),
    ]);
    const writer = new Writer(settings, this.#layout, lease, plan, { onError, isRunning: () => false });
    // Each commit saves what the queue has waiting.
    await writer.queue.load(this.#store);
    // Many refusals in a row may be an outage or one subject's rows, so each attempt goes further than the last.
    const giveUpAfter = doubling(
      (standing.failure?.attempts ?? 0) + 1,
      FAILURES_IN_AN_OUTAGE,
      MOST_REFUSED_IN_A_ROW,
    );
    let first: RowRefused | undefined;
    let refusedInARow = 0;

    async function remove(rows: RowKey[]): Promise<void> {
      try {
        await writer.removeRows(rows);
        refusedInARow = 0;
      } catch (error) {
        if (!(error instanceof Refusal) || error.hung) throw error;
        if (rows.length > 1) {
          await remove(rows.slice(0, rows.length >> 1));
          await remove(rows.slice(rows.length >> 1));
          return;
        }
        first ??= new RowRefused(rows[0] as RowKey, error.error);
        if (++refusedInARow === giveUpAfter) throw first;
      }
    }

    for await (const { rows } of writer.copy.unseen([], Infinity)) await remove(rows.map(({ row }) => row));
    if (first) throw first;
    this.#applied += writer.applied;
  }
}
