/**
 * Verified, typed Bottari events, its retry rules, and catch-up for the changes that it never sent.
 *
 * @example
 * ```ts
 * import { bottariWebhooks } from "@hooks/bottari";
 *
 * const webhooks = bottariWebhooks({ secret: process.env.BOTTARI_WEBHOOK_SECRET });
 *
 * export async function editedPage(request: Request): Promise<string | undefined> {
 *   const event = await webhooks.verify({ body: await request.arrayBuffer(), headers: request.headers });
 *   return event.type === "page.properties_updated" ? event.entity.id : undefined;
 * }
 * ```
 *
 * @module
 */
export { HooksError } from "@hooks/core/provider";
export type {
  BottariCatchUpOptions,
  BottariChange,
  BottariDelete,
  BottariProgress,
  BottariReadOptions,
  BottariUpsert,
} from "./catch-up/catch-up";
export type { BottariCheckOptions } from "./check/check";
export { type BottariClient, type BottariClientOptions, bottariClient } from "./client";
export * from "./events";
export type { BottariMirrorChange, BottariMirrorDelete } from "./mirror/source";
export { plainText } from "./plain-text";
export {
  type CutOffRelation,
  type PlainDate,
  type PlainValue,
  plainValues,
  type UnreadableCell,
} from "./plain-values";
export * from "./retry-policy";
export { bottariRowSchema } from "./row-schema";
export type * from "./rows";
export { type BottariSignatureFormat, type BottariWebhooksOptions, bottariWebhooks } from "./webhooks";
