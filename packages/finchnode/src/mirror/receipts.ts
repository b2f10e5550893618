import type { SavedValue } from "@hooks/core/provider";
import { subjectKey } from "../catch-up/position";
import { type Call, getReceipt } from "../endpoints";
import type { ConsentReceipt } from "../resources";

/** What a visit needs of a receipt. */
export type Receipt = Pick<
  ConsentReceipt,
  "id" | "status" | "categories" | "signedAt" | "source" | "syncStatus"
>;

/** The second reading is a request of its own, to confirm the first. */
export type ReceiptOf = (id: string, reading?: 1 | 2) => Promise<Receipt>;

/** The answers that a subject's stopped visits had got, by task. A newer event may have outdated them. */
export type SavedReceipts = Record<string, { eventId: string | undefined; answers: [string, Receipt][] }>;

export const receiptsKey = (subject: string): string[] => [...subjectKey(subject), "receipts"];

/** Asks for each receipt once, even if the visit is stopped: it may need more requests than one turn allows. */
export class ReceiptReader {
  hasNewAnswers = false;
  readonly #call: Call;
  readonly #task: string;
  readonly #eventId: string | undefined;
  readonly #saved: SavedReceipts | undefined;
  readonly #answers: Map<string, Receipt>;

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
    if (known) return known;
    const { status, categories, signedAt, source, syncStatus } = await getReceipt(this.#call, id);
    const receipt = { id, status, categories, signedAt, source, syncStatus };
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
