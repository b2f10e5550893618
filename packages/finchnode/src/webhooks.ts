import type { Webhooks, WebhooksOptions } from "@hooks/core";
import {
  assertOption,
  defineWebhooks,
  eventReader,
  HooksError,
  isObject,
  refuseUnknownOptions,
  type SignatureClaim,
} from "@hooks/core/provider";
import { compile, validate, type ZodType } from "zod";
import { type FinchnodeEvent, type FinchnodeKnownEvent, finchnodeEventSchemas } from "./events";
import { finchnodeRetryPolicy } from "./retry-policy";

/** The options of {@link finchnodeWebhooks}. */
export interface FinchnodeWebhooksOptions extends WebhooksOptions {
  /** How far the signed time may be from now, either way. Default: five minutes. */
  toleranceMs?: number;
}

const recognize = eventReader<FinchnodeKnownEvent, ZodType>(finchnodeEventSchemas, { compile, validate });
const ONE_DIGEST = /^t=(\d{1,15}),v1=([^,]*)$/;
const ANY_DIGESTS = /^t=(\d{1,15}),v1=(.*)$/;

/** Puts a header that has spaces, other fields or repeats into the form in which FinchNode sends it. */
function normalise(value: string): string {
  const parts = value.split(",").map((part) => part.trim());
  // A proxy may repeat the header, but two different times leave it unclear which was signed.
  const times = new Set(parts.filter((part) => part.startsWith("t=")));
  return [...times, ...parts.filter((part) => part.startsWith("v1="))].join(",");
}

function parseSignature(value: string): SignatureClaim | undefined {
  const match = ONE_DIGEST.exec(value) ?? ANY_DIGESTS.exec(normalise(value));
  if (match === null) return undefined;
  const time = match[1] as string;
  const digests = match[2] as string;
  return {
    digests: digests.includes(",") ? digests.split(",v1=") : [digests],
    signedPrefix: `${time}.`,
    signedAtMs: Number(time) * 1000,
  };
}

function eventId({ id }: Record<string, unknown>, header: (name: string) => string | undefined): unknown {
  const claimed = header("finchnode-event-id");
  if (claimed === undefined || claimed === id || typeof id !== "string" || id.trim() === "") return id;
  if (claimed.split(",").every((repeated) => repeated.trim() === id.trim())) return id;
  throw new HooksError(
    "event_id_mismatch",
    "The FinchNode-Event-Id header differs from the `id` in the signed body. Check what rewrites headers on the way.",
    { status: 400 },
  );
}

/**
 * Makes a verifier for FinchNode's deliveries.
 *
 * @example
 * ```ts
 * import { finchnodeWebhooks } from "@hooks/finchnode";
 *
 * declare const request: Request;
 *
 * const webhooks = finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET });
 * const event = await webhooks.verify({ body: await request.arrayBuffer(), headers: request.headers });
 * if (event.type === "consent.granted") console.log(event.data.categories);
 * ```
 */
export function finchnodeWebhooks(options: FinchnodeWebhooksOptions): Webhooks<FinchnodeEvent> {
  assertOption(isObject(options), "`finchnodeWebhooks` takes `{ secret }`.");
  refuseUnknownOptions<FinchnodeWebhooksOptions>("finchnodeWebhooks", options, {
    secret: true,
    now: true,
    toleranceMs: true,
  });
  return defineWebhooks<FinchnodeKnownEvent>({
    name: "finchnode",
    secret: options.secret,
    now: options.now,
    retryPolicy: finchnodeRetryPolicy,
    signature: {
      header: "FinchNode-Signature",
      format: "t=<unix seconds>,v1=<hex>",
      encoding: "hex",
      parse: parseSignature,
      toleranceMs: options.toleranceMs,
    },
    recognize,
    eventId,
    subjectFields: ["subject", "receiptId", "sessionId", "externalId"],
    survivesPurge: (event) =>
      (event.type === "unrecognized" ? event.payload : event).type === "deletion.requested",
  });
}
