/**
 * The contract that a store implements. Applications do not need it. To use another PostgreSQL or SQLite
 * client, write a driver instead: see `@hooks/core/postgres` and `@hooks/core/sqlite`.
 *
 * @example
 * ```ts
 * import type { Store } from "@hooks/core/store";
 *
 * export function withSlowClaimLog(store: Store): Store {
 *   return {
 *     ...store,
 *     async claim(requests, signal) {
 *       const startedAt = Date.now();
 *       const results = await store.claim(requests, signal);
 *       if (Date.now() - startedAt > 100) console.warn("A claim was slow.");
 *       return results;
 *     },
 *   };
 * }
 * ```
 *
 * @module
 */
export type {
  ClaimRequest,
  ClaimResult,
  EventEdit,
  EventQuery,
  NewEvent,
  QueueCounts,
  Settlement,
  StateEntry,
  StateWrite,
  Store,
  StoredEvent,
  TakenEvent,
  TakenEvents,
  TakeRequest,
  TransactionalStore,
  TransactionRequest,
} from "./contract";
