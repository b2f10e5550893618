import { refuseUnknownOptions } from "../../options/names";
import type { Store, TransactionalStore } from "../../store/contract";
import type { Checks } from "./check";
import { claimChecks } from "./claims";
import { inboxChecks } from "./inbox";
import { lineChecks } from "./lines";
import { stateChecks } from "./state";
import { type ProbeTable, transactionChecks } from "./transactions";

/** One check of a store, for any test runner. */
export interface ConformanceCheck {
  /** What it checks. */
  name: string;
  /** Rejects if the store breaks its contract. */
  run: () => Promise<void>;
}

/** The options of {@link storeConformance}. */
export interface ConformanceOptions<Tx> {
  /** Leaves out the inbox and transactions, for a store that has only claims and state. Default: `false`. */
  claimsOnly?: boolean;
  /** Without it, the rollback of your own writes goes unchecked. Default: none. */
  table?: ProbeTable<Tx>;
}

/**
 * The checks that every store passes, races and lapsed leases included. They use fresh keys, so they can
 * share a database, but they prune it and leave rows behind.
 *
 * @param open - Gives a store. Each check calls it twice, and the two must see the same data.
 */
export function storeConformance<Tx = never>(
  open: () => Store | TransactionalStore<Tx> | Promise<Store | TransactionalStore<Tx>>,
  options: ConformanceOptions<Tx> = {},
): ConformanceCheck[] {
  refuseUnknownOptions("storeConformance", options, { claimsOnly: true, table: true });
  const { claimsOnly = false, table } = options;
  const checks: Checks<TransactionalStore<Tx>> = {
    ...claimChecks,
    ...stateChecks,
    ...(!claimsOnly && { ...inboxChecks, ...lineChecks, ...transactionChecks(table) }),
  };
  return Object.entries(checks).map(([name, check]) => ({
    name,
    async run() {
      const prefix = crypto.randomUUID();
      const [store, other] = [await open(), await open()] as [TransactionalStore<Tx>, TransactionalStore<Tx>];
      await check({ store, other, key: (suffix) => `${prefix}/${suffix}` });
    },
  }));
}
