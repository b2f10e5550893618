export {
  createOutbox,
  type DeliveryOptions,
  type DeliveryRecord,
  type DeliveryTarget,
  type Outbox,
  type OutboxDefinition,
} from "./outbox";
export { seededRandom } from "./random";
export { type LoopbackServer, serveOnLoopback } from "./serve";
export { hmacHex, type SignedDelivery } from "./sign";
export { createStandInApi, type Interceptor, type StandInApi } from "./stand-in-api";
export { type VirtualClock, virtualClock } from "./virtual-clock";
