/**
 * FinchNode's webhooks, retry rules and API, with catch-up for the events that it gave up on.
 *
 * @example
 * ```ts
 * import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
 *
 * declare const request: Request;
 *
 * const webhooks = finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET });
 * const finchnode = finchnodeClient({ apiKey: process.env.FINCHNODE_API_KEY });
 *
 * const event = await webhooks.verify({ body: await request.arrayBuffer(), headers: request.headers });
 * if (event.type === "consent.revoked") console.log((await finchnode.checkConsent(event)).stillTrue);
 * ```
 *
 * @module
 */
export { HooksError } from "@hooks/core/provider";
export type {
  FinchnodeCatchUp,
  FinchnodeCatchUpOptions,
  FinchnodeProgress,
  RunOptions,
} from "./catch-up/catch-up";
export type { FeedFailure } from "./catch-up/failures";
export type { FeedOptions } from "./catch-up/selection";
export type * from "./changes";
export type { FinchnodeCheckOptions } from "./check/check";
export {
  type CursorIterable,
  type FinchnodeClient,
  type FinchnodeClientOptions,
  finchnodeClient,
  type ReadOptions,
  type RecordListing,
} from "./client";
export type { ConsentCheck } from "./consent";
export * from "./events";
export type { ListingMeta, SyncWarning } from "./meta";
export type { FinchnodeSource, ForgetSubject } from "./mirror/source";
export * from "./records";
export * from "./resources";
export * from "./retry-policy";
export type { CreateSessionOptions, NewConnectSession } from "./sessions";
export { type FinchnodeWebhooksOptions, finchnodeWebhooks } from "./webhooks";
