/**
 * Receivers, the inbox, the mirror and `once`. Nothing here names a provider or loads a database driver.
 *
 * @example
 * ```ts
 * import { createReceiver, memoryStore } from "@hooks/core";
 * import { finchnodeWebhooks } from "@hooks/finchnode";
 *
 * const receiver = createReceiver({
 *   webhooks: finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET }),
 *   store: memoryStore(), // for tests; use SQLite, PostgreSQL or Redis in production
 *   handler: (event) => console.log(event.type),
 * });
 * export const POST = receiver.fetch;
 * ```
 *
 * @module
 */
export type { CatchUp, PositionOptions } from "./catch-up/catch-up";
export type { CheckedFact, CheckReport } from "./check/checklist";
export { HooksError, type HooksErrorCode, type HooksErrorFields } from "./errors/hooks-error";
export { permanent } from "./errors/permanent";
export { type ErrorSummary, type RedactedError, redactError } from "./errors/redact";
export type { ErrorContext, OnError } from "./errors/report";
export type { ClientOptions, TokenSource } from "./http/api";
export type { Fetch } from "./http/fetch";
export type { AttemptContext, ClaimOptions, PlainAttemptContext } from "./idempotency/attempt";
export { type OnceResult, once } from "./idempotency/once";
export {
  type BatchDelivery,
  type BatchHandler,
  type BatchOptions,
  type InboxContext,
  type InboxHandler,
  inBatches,
} from "./inbox/handlers";
export type { DoneEvent, EventRef, HeldEvent, InboxControls, InboxStatus } from "./inbox/held-events";
export {
  createInbox,
  type DrainOptions,
  type DrainResult,
  type Inbox,
  type InboxOptions,
  type WorkOptions,
} from "./inbox/inbox";
export type { RetryOptions } from "./inbox/retries";
export { createMirrorGroup } from "./mirror/group/group";
export type {
  MirrorGroup,
  MirrorGroupOptions,
  MirrorGroupStatus,
  MirrorMember,
} from "./mirror/group/types";
export { createMirror } from "./mirror/mirror";
export type { MirrorSource } from "./mirror/source";
export type {
  Mirror,
  MirrorFailure,
  MirrorOptions,
  MirrorStatus,
  MirrorTarget,
  MirrorUpsert,
  SharedMirrorOptions,
  SyncResult,
} from "./mirror/types";
export type * from "./observe/facts";
export type * from "./observe/observer";
export type { Endpoint, EndpointOptions, HandlerContext } from "./receive/endpoint";
export type { Answer, BodyCollector, Incoming } from "./receive/incoming";
export { createReceiver, type PlainReceiverOptions, type ReceiverOptions } from "./receive/receiver";
export type { ScopeFunction } from "./receive/scope";
export type { Store, TransactionalStore } from "./store/contract";
export { memoryStore } from "./stores/memory";
export type { Clock } from "./time/clock";
export type { RawBody } from "./verify/body";
export type { HeaderSource } from "./verify/headers";
export { type EventPattern, type EventsMatching, type Routes, route } from "./verify/route";
export type { SecretSource, Secrets } from "./verify/secrets";
export type { SignatureCheck } from "./verify/signature";
export type { Delivery, UnrecognizedEvent, WebhookEvent, Webhooks, WebhooksOptions } from "./verify/webhooks";
