import { type Call, getReceipt } from "../endpoints";
import type { ConsentReceipt } from "../resources";

export type ReceiptOf = (id: string) => Promise<ConsentReceipt>;

/** Asks for each receipt once. A visit that is stopped begins again, so it must stay short. */
export function receiptsOnce(call: Call): ReceiptOf {
  const asked = new Map<string, Promise<ConsentReceipt>>();
  return (id) => {
    const receipt = asked.get(id) ?? getReceipt(call, id);
    asked.set(id, receipt);
    return receipt;
  };
}
