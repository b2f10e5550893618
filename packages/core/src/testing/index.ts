/**
 * The store conformance suite, a virtual clock, and the parts that simulators are built from.
 *
 * @example
 * ```ts
 * import { memoryStore } from "@hooks/core";
 * import { storeConformance } from "@hooks/core/testing";
 * import { test } from "vitest";
 *
 * const store = memoryStore(); // your store here
 * for (const { name, run } of storeConformance(() => store)) test(name, run);
 * ```
 *
 * @module
 */
export { type ConformanceCheck, type ConformanceOptions, storeConformance } from "./conformance";
export type { ProbeTable } from "./conformance/transactions";
export {
  createOutbox,
  DELIVERY_OPTIONS,
  type DeliveryOptions,
  type DeliveryRecord,
  type DeliveryTarget,
  type Outbox,
  type OutboxDefinition,
} from "./outbox";
export { seededRandom } from "./random";
export { type ListenOptions, type LoopbackServer, serveOnLoopback } from "./serve";
export { hmacHex, type SignedDelivery } from "./sign";
export { createStandInApi, type Interceptor, type StandInApi } from "./stand-in-api";
export { type VirtualClock, virtualClock } from "./virtual-clock";
