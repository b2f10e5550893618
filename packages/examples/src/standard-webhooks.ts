import { HooksError, type UnrecognizedEvent, type Webhooks, type WebhooksOptions } from "@hooks/core";
import { defineWebhooks, isObject, type SignatureScheme } from "@hooks/core/provider";
import { defineRetryPolicy } from "@hooks/core/retry-policy";

export interface InvoicePaid {
  type: "invoice.paid";
  id: string;
  invoiceId: string;
}

// The specification leaves the schedule to each sender. Put your provider's own numbers here.
const delaysMs = [5, 300, 1800, 7200, 18_000, 36_000, 36_000].map((seconds) => seconds * 1000);

export const retryPolicy = defineRetryPolicy({
  maxAttempts: delaysMs.length + 1,
  timeoutMs: 15_000,
  windowMs: delaysMs.reduce((sum, delay) => sum + delay),
  delaysMs,
  successStatuses: { min: 200, max: 299 },
  deadLetterStatuses: [410],
  afterLastAttempt: "dropped",
  pausesOnFailures: true,
});

const signature: SignatureScheme = {
  header: "webhook-signature",
  format: "v1,<base64>, beside webhook-id and webhook-timestamp headers",
  encoding: "base64",
  key(secret) {
    const base64 = secret.replace(/^whsec_/, "");
    if (!/^[a-z\d+/]{32,}={0,2}$/i.test(base64)) {
      throw new HooksError("invalid_secret", "The secret must be whsec_ and then base64.", { status: 503 });
    }
    return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  },
  parse(value, header) {
    const [id, seconds = ""] = [header("webhook-id"), header("webhook-timestamp")];
    if (id === undefined || !/^\d+$/.test(seconds)) return undefined;
    return {
      digests: value.split(" ").flatMap((each) => (each.startsWith("v1,") ? each.slice(3) : [])),
      signedPrefix: `${id}.${seconds}.`,
      signedAtMs: Number(seconds) * 1000,
    };
  },
};

export function standardWebhooks(options: WebhooksOptions): Webhooks<InvoicePaid | UnrecognizedEvent> {
  return defineWebhooks<InvoicePaid>({
    ...options,
    name: "standard",
    retryPolicy,
    signature,
    // The id is in a header here, which is safe only because the signature covers it.
    eventId: (_payload, header) => header("webhook-id"),
    recognize({ type, data }, id) {
      if (type !== "invoice.paid" || !isObject(data) || typeof data.id !== "string") return undefined;
      return { type, id, invoiceId: data.id };
    },
  });
}
