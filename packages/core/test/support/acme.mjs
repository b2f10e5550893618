import { createHmac } from "node:crypto";

/** A provider for core's tests. It knows every type but "novel". */
export const acme = {
  name: "acme",
  secret: "s3cret",
  retryPolicy: {
    maxAttempts: 8,
    timeoutMs: 60_000,
    windowMs: 148_350_000,
    successStatuses: { min: 200, max: 299 },
    deadLetterStatuses: [404, 410],
    afterLastAttempt: "dead_letter",
    pausesOnFailures: false,
  },
  signature: { header: "Signature", format: "<hex>", encoding: "hex", parse: (hex) => ({ digests: [hex] }) },
  recognize: (payload) => (payload.type === "novel" ? undefined : payload),
  survivesPurge: (event) => event.type === "erase",
};

export function signed(event, secret = acme.secret) {
  const body = typeof event === "string" ? event : JSON.stringify({ type: "ping", ...event });
  return {
    method: "POST",
    body,
    headers: { signature: createHmac("sha256", secret).update(body).digest("hex") },
  };
}
