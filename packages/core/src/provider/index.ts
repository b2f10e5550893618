/**
 * The parts that a provider package is built from. Applications do not need them.
 *
 * @example
 * ```ts
 * import { defineWebhooks } from "@hooks/core/provider";
 * import type { RetryPolicy } from "@hooks/core/retry-policy";
 *
 * export const acmeWebhooks = (secret: string, retryPolicy: RetryPolicy) =>
 *   defineWebhooks({
 *     name: "acme",
 *     secret,
 *     retryPolicy,
 *     signature: { header: "Acme-Signature", format: "<hex>", encoding: "hex", parse: (hex) => ({ digests: [hex] }) },
 *     recognize: (payload, id) => (payload.type === "ping" ? { id, type: "ping" as const } : undefined),
 *   });
 * ```
 *
 * @module
 */

export { createCatchUp, POSITION_OPTIONS } from "../catch-up/catch-up";
export { PageSize, tookTooLong } from "../catch-up/page-size";
export {
  CHECK,
  type Identity,
  type ReadContext,
  type Source,
  type Step,
  type Task,
} from "../catch-up/source";
export type { SavedState, SavedValue } from "../catch-up/state";
export { type Checklist, createChecklist, type FactDefinition, outcomeOf } from "../check/checklist";
export { isObject } from "../encoding/json";
export { HooksError } from "../errors/hooks-error";
export {
  type Api,
  type ApiAnswer,
  type ApiDefinition,
  type ApiRequest,
  CLIENT_OPTIONS,
  createApi,
  type Meter,
} from "../http/api";
export type { RequestGate } from "../http/gate";
export type { RateLimit } from "../http/pacer";
export type { StatedBudget } from "../http/rate-headers";
export { digestOf } from "../mirror/copy";
export type {
  CopyView,
  Coverage,
  MirrorContext,
  MirrorStep,
  Priority,
  RowEffect,
  RowKey,
  TaskRules,
  UnseenRow,
} from "../mirror/source";
export { type OptionNames, refuseUnknownOptions } from "../options/names";
export { assertOption, nonBlank, wholeNumber } from "../options/values";
export { type EventSchema, eventReader } from "../verify/event-reader";
export type { SignatureClaim, SignatureScheme } from "../verify/signature";
export { defineWebhooks, type WebhooksDefinition } from "../verify/webhooks";
