import type { SavedValue } from "@hooks/core/provider";
import { subjectKey } from "../catch-up/position";
import { type Call, getReceipt, undefinedIfNotFound } from "../endpoints";
import type { ConsentReceipt } from "../resources";

/** What a visit needs of a receipt. */
export type Receipt = Pick<
  ConsentReceipt,
  "id" | "status" | "categories" | "signedAt" | "source" | "syncStatus"
>;

/** Gives `null` if FinchNode does not know it. The second reading is a request of its own, to confirm the first. */
export type ReceiptOf = (id: string, reading?: 1 | 2) => Promise<Receipt | null>;

/** The answers that a subject's stopped visits had got, by task. A newer event may have outdated them. */
export type SavedReceipts = Record<
  string,
  { eventId: string | undefined; answers: [string, Receipt | null][] }
>;

export const receiptsKey = (subject: string): string[] => [...subjectKey(subject), "receipts"];

async function readReceipt(call: Call, id: string): Promise<Receipt | null> {
  const found = await getReceipt(call, id).catch(undefinedIfNotFound);
  if (!found) return null;
  const { status, categories, signedAt, source, syncStatus } = found;
  return { id, status, categories, signedAt, source, syncStatus };
}

/** Asks for each receipt once, even if the visit is stopped: it may need more requests than one turn allows. */
export class ReceiptReader {
  hasNewAnswers = false;
  readonly #call: Call;
  readonly #task: string;
  readonly #eventId: string | undefined;
  readonly #saved: SavedReceipts | undefined;
  readonly #answers: Map<string, Receipt | null>;

  constructor(call: Call, task: string, eventId: string | undefined, saved: SavedReceipts | undefined) {
    this.#call = call;
    this.#task = task;
    this.#eventId = eventId;
    this.#saved = saved;
    const own = saved?.[task];
    this.#answers = new Map(own?.eventId === eventId ? own?.answers : []);
  }

  readonly receiptOf: ReceiptOf = async (id, reading = 1) => {
    const key = `${reading} ${id}`;
    const known = this.#answers.get(key);
    if (known !== undefined) return known;
    const receipt = await readReceipt(this.#call, id);
    this.#answers.set(key, receipt);
    this.hasNewAnswers = true;
    return receipt;
  };

  /** What to save when the visit is stopped. */
  progress(subject: string): SavedValue {
    const own = { eventId: this.#eventId, answers: [...this.#answers] };
    return [receiptsKey(subject), { ...this.#saved, [this.#task]: own } satisfies SavedReceipts];
  }
}
