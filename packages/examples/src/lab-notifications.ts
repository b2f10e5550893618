import { createMirror, type Mirror, once, type TransactionalStore } from "@hooks/core";
import type { FinchnodeClient, FinchnodeEvent } from "@hooks/finchnode";

/** Tells a patient of each new lab result: not of their history, and not of an amendment. */
export function notifyOfLabs<Tx>(
  finchnode: FinchnodeClient,
  store: TransactionalStore<Tx>,
  tellPatient: (subject: string, resultId: string) => Promise<void>,
): Mirror<FinchnodeEvent> {
  return createMirror({
    source: finchnode.source({ categories: ["labs"] }),
    store,
    name: "lab-notifications",
    async send(changes) {
      for (const change of changes) {
        if (change.type !== "upsert" || !change.isNew || change.backfill) continue;
        // A batch that fails halfway is sent again, and `once` passes over the messages that went out.
        await once(store, `lab ${change.subject} ${change.id}`, () => tellPatient(change.subject, change.id));
      }
    },
  });
}
