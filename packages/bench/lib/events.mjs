// The same events for every side. It imports no package, so that the load generator stays small.
import { createHash, createHmac } from "node:crypto";

export const SECRET = "whsec_benchmark";
export const hmac = (text) => createHmac("sha256", SECRET).update(text).digest("hex");

/** Repeatable, yet scattered over an index as real ids are. */
export const digestOf = (index) => createHash("md5").update(`${index}`).digest("hex");

/** A FinchNode event of exactly `bytes`, which is at least 200. */
export function eventBody(index, { bytes = 200, subject = index } = {}) {
  const data = { subject: `u_${`${subject}`.padStart(16, "0")}`, note: "" };
  const id = `evt_${digestOf(index)}`;
  const event = { id, object: "event", type: "records.updated", createdAt: "2026-01-01T00:00:00.000Z", data };
  data.note = "x".repeat(bytes - JSON.stringify(event).length);
  return JSON.stringify(event);
}

/** FinchNode and Stripe sign alike, each under its own header. */
export function signedHeaders(body, scheme = "finchnode") {
  const time = Math.floor(Date.now() / 1000);
  return {
    "content-type": "application/json",
    [`${scheme}-signature`]: `t=${time},v1=${hmac(`${time}.${body}`)}`,
    [`${scheme}-event-id`]: body.slice(7, 43),
  };
}

/** What an endpoint's `handle` takes. */
export function delivery(index, shape) {
  const text = eventBody(index, shape);
  const body = Buffer.from(text);
  return { method: "POST", url: "/", headers: signedHeaders(text), body, readBody: () => body };
}

export const deliveries = (count, shapeOf) =>
  Array.from({ length: count }, (_, index) => delivery(index, shapeOf?.(index)));
