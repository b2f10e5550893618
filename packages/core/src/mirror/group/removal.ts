import { HooksError } from "../../errors/hooks-error";
import type { Lease } from "../../idempotency/lease";
import { changeRefused, FAILURES_IN_AN_OUTAGE, type OnTurnError } from "../failures";
import type { Layout } from "../layout";
import { readPlan } from "../plan";
import { budgetFor, type Settings } from "../settings";
import type { RowKey } from "../source";
import { Refusal } from "../target";
import { Turn } from "../turn";
import { Writer } from "../writer";

const POLL_MS = 1000;

/** The target would not delete a row of a source that is being removed. */
export class RowRefused extends Refusal {
  /** Names the row, and has nothing of the target's message. */
  readonly summary: HooksError;

  constructor(row: RowKey, error: unknown) {
    super(error);
    this.summary = changeRefused({ about: { row: row.join("/") } }, error);
  }
}

/** Applies the deletion requests that a leaving member was told of. They need no request to the provider. */
export async function applyDeletions<Change>(
  settings: Settings<Change>,
  layout: Layout,
  lease: Lease,
  onError: OnTurnError,
): Promise<number> {
  const turn = new Turn(settings, layout, lease, await readPlan(settings.store, layout), {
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
  const left = [...writer.queue.urgent].find(({ priority }) => priority === "deletion");
  if (left === undefined) return writer.applied;
  const message = `A deletion request must be applied before this source is removed. ${left.saved.failure?.message}`;
  throw new HooksError("change_refused", message, { details: left.about });
}

/** Passes a delete for each row that the copy holds. If some are refused, it passes the rest and then throws. */
export async function removeAllRows<Change>(
  settings: Settings<Change>,
  layout: Layout,
  lease: Lease,
): Promise<number> {
  const { plan } = await readPlan(settings.store, layout);
  const writer = new Writer(settings, layout, lease, plan, { onError() {}, isRunning: () => false });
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
      if (++refusedInARow === FAILURES_IN_AN_OUTAGE) throw first;
    }
  }

  for await (const { rows } of writer.copy.unseen([], Infinity)) await remove(rows.map(({ row }) => row));
  if (first) throw first;
  return writer.applied;
}
