import type { Report } from "../report";
import { batched } from "./batch";
import type { ClaimRequest, NewEvent, Settlement, StateWrite, Store, TransactionalStore } from "./contract";
import { guarded } from "./guard";

const PRUNE_LIMIT = 1000;
const PRUNE_EVERY_MS = 60_000;
/** Half the limit, so that pruning outpaces completion. */
const PRUNE_EVERY_COMPLETIONS = PRUNE_LIMIT / 2;

type Claim = { token: string } | "busy" | "done";

/** A store's writes one at a time. Concurrent ones share a statement, whichever endpoint makes them. */
export interface Operations {
  store: Store;
  claim(request: Omit<ClaimRequest, "token">): Promise<Claim>;
  settle(settlement: Settlement): Promise<boolean>;
  enqueue(event: NewEvent): Promise<unknown>;
  /** For writes with no `expect`. */
  write(writes: readonly StateWrite[]): Promise<unknown>;
  /** Prunes one bounded batch if that is due. It rides on traffic, so no timer keeps a process alive. */
  tidy(completions: number, report: Report): Promise<unknown> | undefined;
}

function createOperations(store: Store): Operations {
  const key = (item: { key: string }): string => item.key;

  let pruneAt = 0;
  let completed = 0;
  return {
    store,
    claim: batched(
      async (wanted: Omit<ClaimRequest, "token">[]): Promise<Claim[]> => {
        // The keys of a batch differ, so one token serves them all.
        const token = crypto.randomUUID();
        const results = await guarded(() =>
          store.claim(wanted.map(({ key, leaseMs }) => ({ key, token, leaseMs }))),
        );
        const held = { token };
        return results.map((result) => (result === "claimed" ? held : result));
      },
      { key, repeat: (first) => (first === "done" ? first : "busy") },
    ),
    settle: batched((settlements: Settlement[]) => guarded(() => store.settle(settlements)), { key }),
    enqueue: batched<NewEvent, unknown>(
      (events) => guarded(() => (store as TransactionalStore<unknown>).enqueue(events)).then(() => []),
      { key, repeat: (first) => first, bytes: (event) => event.body.length },
    ),
    write: batched<readonly StateWrite[], unknown>(async (groups) => {
      const latest = new Map(groups.flat().map((write) => [write.key, write]));
      await guarded(() => store.writeState([...latest.values()]));
      return [];
    }),
    tidy(completions, report) {
      completed += completions;
      if (completed < PRUNE_EVERY_COMPLETIONS && Date.now() < pruneAt) return undefined;
      completed = 0;
      pruneAt = Date.now() + PRUNE_EVERY_MS;
      return guarded(() => store.prune(PRUNE_LIMIT)).then(
        (pruned) => {
          if (pruned >= PRUNE_LIMIT) pruneAt = 0;
        },
        (error) => report(error, { kind: "store" }),
      );
    },
  };
}

const byStore = new WeakMap<Store, Operations>();

export function operationsOf(store: Store): Operations {
  let operations = byStore.get(store);
  if (operations === undefined) {
    operations = createOperations(store);
    byStore.set(store, operations);
  }
  return operations;
}
