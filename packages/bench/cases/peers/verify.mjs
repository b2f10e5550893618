// From raw bytes to a checked event.
import assert from "node:assert/strict";
import { createHmac, createSecretKey, timingSafeEqual } from "node:crypto";
import { bottariWebhooks } from "@hooks/bottari";
import { bottariEvent } from "@hooks/bottari/testing";
import { finchnodeEventSchemas } from "@hooks/finchnode";
import { verify } from "@octokit/webhooks-methods";
import Stripe from "stripe";
import { compile, validate } from "zod";
import { digestOf, eventBody, hmac, SECRET, signedHeaders } from "../../lib/events.mjs";
import { webhooks } from "../../lib/inbox.mjs";
import { inTurn, peerRow, sized, timed } from "../../lib/measure.mjs";

const DISTINCT = 200;
const schema = compile(finchnodeEventSchemas["records.updated"]);
const checked = (event) => validate(schema, event) && event;

function largeBody(index) {
  const updated_blocks = Array.from({ length: 345 }, (_, at) => ({
    id: digestOf(`${index} ${at}`),
    type: "block",
  }));
  return JSON.stringify(bottariEvent("page.content_updated", { data: { updated_blocks } }));
}

/** A synchronous peer is not made to wait for a promise. */
const side = (texts, count, sign, read) => async () => {
  const { type } = JSON.parse(texts[0]);
  const all = texts.map((text) => ({ body: Buffer.from(text), headers: sign(text) }));
  let good = 0;
  const cost = await timed(count, async () => {
    for (let at = 0; at < count; at++) {
      const result = read(all[at % DISTINCT]);
      if ((result instanceof Promise ? await result : result).type === type) good++;
    }
  });
  assert.equal(good, count);
  return cost;
};

export default async function () {
  const small = Array.from({ length: DISTINCT }, (_, index) => eventBody(index));
  const count = sized(100_000);
  const { ours, stripe, octokit } = await inTurn("verify small", {
    stripe: side(
      small,
      count,
      (text) => signedHeaders(text, "stripe"),
      ({ body, headers }) =>
        checked(Stripe.webhooks.constructEvent(body, headers["stripe-signature"], SECRET)),
    ),
    ours: side(small, count, signedHeaders, (delivery) => webhooks.verify(delivery)),
    octokit: side(
      small,
      count,
      (text) => ({ "x-hub-signature-256": `sha256=${hmac(text)}` }),
      async ({ body, headers }) => {
        const text = body.toString();
        return (await verify(SECRET, text, headers["x-hub-signature-256"])) && checked(JSON.parse(text));
      },
    ),
  });

  const large = Array.from({ length: DISTINCT }, (_, index) => largeBody(index));
  const bottari = bottariWebhooks({ secret: SECRET });
  const key = createSecretKey(SECRET, "utf8");
  const sign = (text) => ({ "x-bottari-signature": `sha256=${hmac(text)}` });
  const floor = await inTurn("verify large", {
    ours: side(large, sized(5000), sign, (delivery) => bottari.verify(delivery)),
    theirs: side(large, sized(5000), sign, ({ body, headers }) => {
      const sent = Buffer.from(headers["x-bottari-signature"].slice(7), "hex");
      return (
        timingSafeEqual(createHmac("sha256", key).update(body).digest(), sent) && JSON.parse(body.toString())
      );
    }),
  });

  const settings =
    "Verifying: every side starts from bytes. The peers check our schema in zod's fastest way, `compile` and `validate`. Within 1.3 times the cost of HMAC and `JSON.parse` is 0.769 times their speed.";
  const row = { label: "Verify, parse and validate a 200-byte event", ours, unit: "µs", settings };
  return [
    peerRow({ ...row, peer: "Stripe's `constructEvent`, then zod", theirs: stripe, atLeast: 1.5 }),
    peerRow({ ...row, peer: "Octokit's `verify`, `JSON.parse`, then zod", theirs: octokit, atLeast: 1 }),
    peerRow({
      ...row,
      ...floor,
      label: `Verify, parse and validate a ${Math.round(large[0].length / 1000)} KB Bottari event`,
      peer: "HMAC and `JSON.parse` alone",
      atLeast: 1 / 1.3,
    }),
  ];
}
