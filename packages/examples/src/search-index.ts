import { createMirror, type Mirror, type TransactionalStore } from "@hooks/core";
import type { FinchnodeClient, FinchnodeEvent } from "@hooks/finchnode";

/** Which documents are meant: a subject's, those of one category, or one alone. */
export interface Match {
  subject: string;
  category?: string;
  id?: string;
}

/** The two calls that any search service has. Each resolves once the service has made the change. */
export interface SearchIndex {
  put(key: Required<Match>, text: string, signal: AbortSignal): Promise<void>;
  remove(match: Match, signal: AbortSignal): Promise<void>;
}

/** Give the mirror your inbox's events with `notify`, and call its `run` on every replica. */
export function indexRecords<Tx>(
  finchnode: FinchnodeClient,
  store: TransactionalStore<Tx>,
  index: SearchIndex,
): Mirror<FinchnodeEvent> {
  return createMirror({
    source: finchnode.source(),
    store,
    name: "search",
    async send(changes, { signal }) {
      for (const change of changes) {
        const { subject } = change;
        switch (change.type) {
          case "upsert":
            await index.put(
              { subject, category: change.category, id: change.id },
              JSON.stringify(change.record),
              signal,
            );
            break;
          case "delete":
            await index.remove({ subject, category: change.category, id: change.id }, signal);
            break;
          case "reset":
          case "access_ended":
            await index.remove({ subject, category: change.category }, signal);
            break;
          case "deletion_requested":
            await index.remove({ subject }, signal);
        }
      }
    },
  });
}
