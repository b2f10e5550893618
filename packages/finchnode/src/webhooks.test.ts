import { createHmac } from "node:crypto";
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { failureOf } from "../test/support";
import { finchnodeEventSchemas, finchnodeWebhooks, HooksError } from ".";
import { finchnodeEvent, signFinchnode } from "./testing";

const secret = "whsec_MARKER";
const SECONDS = 1_800_000_000;
const now = () => SECONDS * 1000;
const webhooks = finchnodeWebhooks({ secret, now });
const event = finchnodeEvent("records.updated", { data: { subject: "MARKER 환자" } });
const text = JSON.stringify(event);

/** Independent of the package's own signer. */
const digest = (body: string | Uint8Array, time: number | string = SECONDS) =>
  createHmac("sha256", secret).update(`${time}.`).update(body).digest("hex");
const headersFor = (body: string | Uint8Array, time = SECONDS) => ({
  "FinchNode-Signature": `t=${time},v1=${digest(body, time)}`,
});
const verify = (payload: unknown) => {
  const body = JSON.stringify(payload);
  return webhooks.verify({ body, headers: headersFor(body) });
};

async function expectRefusal(verifying: Promise<unknown>, code: string, status: number) {
  const error = await failureOf(verifying);
  expect(error).toBeInstanceOf(HooksError);
  expect(error).toMatchObject({ code, status });
  expect(inspect(error, { depth: null })).not.toContain("MARKER");
}

describe("bytes", () => {
  const bytes = new TextEncoder().encode(text);
  const padded = Uint8Array.from([0, ...bytes, 0]);

  test.each([
    ["a string", text],
    ["a Uint8Array", bytes],
    ["a Buffer", Buffer.from(text)],
    ["an ArrayBuffer", bytes.slice().buffer],
    ["a view into a larger buffer", new DataView(padded.buffer, 1, bytes.length)],
  ])("%s verifies, and gives the event itself", async (_, body) => {
    expect(await webhooks.verify({ body, headers: headersFor(text) })).toEqual(event);
  });

  test.each([
    ["escapes", Buffer.from(text.replace("MARKER", "\\u0026"))],
    ["a byte order mark", Buffer.from(`\ufeff${text}`)],
    ["bytes that are not UTF-8", bytes.map((byte) => (byte === 0x4b ? 0xff : byte))],
  ])("%s are verified as sent", async (_, body) => {
    expect((await webhooks.verify({ body, headers: headersFor(body) })).type).toBe("records.updated");
    await expectRefusal(webhooks.verify({ body, headers: headersFor(text) }), "signature_mismatch", 401);
  });

  test("a parsed or compressed body is refused by name", async () => {
    await expectRefusal(
      webhooks.verify({ body: event as never, headers: headersFor(text) }),
      "body_not_raw",
      500,
    );
    const headers = { ...headersFor(text), "Content-Encoding": "gzip" };
    await expectRefusal(webhooks.verify({ body: text, headers }), "body_compressed", 415);
  });
});

describe("headers", () => {
  const good = digest(text);
  const value = `t=${SECONDS},v1=${good}`;
  const withSignature = (signature: string) =>
    webhooks.verify({ body: text, headers: { "finchnode-signature": signature } });

  test.each([
    { "FINCHNODE-SIGNATURE": value, "FINCHNODE-EVENT-ID": event.id },
    { "finchnode-signature": [value, value], "finchnode-event-id": [event.id, event.id] },
    new Headers({ "FinchNode-Signature": value }),
    { "finchnode-signature": `t=${SECONDS}, v0=old,  v1=${"0".repeat(64)}, v1=${good}` },
    { "finchnode-signature": `v1=${good.toUpperCase()},t=${SECONDS}` },
  ])("form %# verifies", async (headers) => {
    expect(await webhooks.verify({ body: text, headers: headers as never })).toEqual(event);
  });

  test.each([
    `t=${SECONDS},v1=${good.slice(1)}`,
    `${value}0`,
    `t=${SECONDS},v1=${"z".repeat(64)}`,
    `t=${SECONDS}`,
    `v1=${good}`,
    `t=${SECONDS + 1},${value}`,
    ...["soon", "", "1.8e9", "-1", "9".repeat(400)].map((time) => `t=${time},v1=${digest(text, time)}`),
  ])("malformed signature %# gets 401", (signature) =>
    expectRefusal(withSignature(signature), "signature_malformed", 401),
  );

  test("the signature is required, and covers the time", async () => {
    await expectRefusal(webhooks.verify({ body: text, headers: {} }), "signature_missing", 401);
    await expectRefusal(withSignature(`t=${SECONDS + 1},v1=${good}`), "signature_mismatch", 401);
  });

  test("an id header that differs from the signed id is refused", async () => {
    const headers = { ...headersFor(text), "FinchNode-Event-Id": "evt_other" };
    await expectRefusal(webhooks.verify({ body: text, headers }), "event_id_mismatch", 400);
  });

  test("the window is five minutes either way, on the signed time only", async () => {
    const old = JSON.stringify({ ...event, createdAt: new Date(now() - 148_350_000).toISOString() });
    const at = (offset: number) => ({ body: old, headers: headersFor(old, SECONDS + offset) });
    for (const offset of [-300, 0, 300]) expect((await webhooks.verify(at(offset))).id).toBe(event.id);
    for (const offset of [-301, 301])
      await expectRefusal(webhooks.verify(at(offset)), "signature_expired", 401);
    await expectRefusal(
      finchnodeWebhooks({ secret, now, toleranceMs: 1000 }).verify(at(2)),
      "signature_expired",
      401,
    );
  });
});

describe("secrets", () => {
  const delivery = { body: text, headers: headersFor(text) };

  test.each([[`${secret}\n`], [["whsec_old", secret]], [async () => secret]])(
    "form %# works",
    async (given) => {
      expect(await finchnodeWebhooks({ secret: given, now }).verify(delivery)).toEqual(event);
    },
  );

  test.each([[undefined], [" "], [[secret, ""]], [[]], [`"${secret}"`]])(
    "form %# is refused at construction",
    async (given) => {
      const error = await failureOf((async () => finchnodeWebhooks({ secret: given }))());
      expect(error.code).toBe("invalid_secret");
      expect(error.message).not.toContain("MARKER");
    },
  );

  test("a function that gives nothing gets 503", () =>
    expectRefusal(
      finchnodeWebhooks({ secret: () => undefined, now }).verify(delivery),
      "secret_unavailable",
      503,
    ));
});

describe("events", () => {
  test.each(Object.keys(finchnodeEventSchemas))(
    "%s is built, signed and read, with new fields kept",
    async (type) => {
      const built = {
        ...finchnodeEvent(type as "sync.failed"),
        livemode: true,
        data: { subject: null, more: [1] },
      };
      expect(await webhooks.verify(await signFinchnode(built, { secret, now }))).toEqual(built);
    },
  );

  test("an odd optional value is set aside, and a new category is kept", async () => {
    const data = { subject: "u_a", categories: ["genomics"] };
    expect(await verify({ ...event, type: "consent.granted", data: { ...data, receiptId: 7 } })).toEqual({
      ...event,
      type: "consent.granted",
      data,
      unreadable: { "data.receiptId": 7 },
    });
  });

  test.each([{ type: "records.merged" }, { type: "constructor" }, { data: null }, { data: { subject: 5 } }])(
    "%o is unrecognized, with nothing dropped",
    async (odd) => {
      expect(await verify({ ...event, ...odd })).toEqual({
        type: "unrecognized",
        id: event.id,
        payload: { ...event, ...odd },
      });
    },
  );

  test.each([[[]], ["MARKER"], [{ ...event, id: undefined }], [{ ...event, id: " " }]])(
    "signed body %# has no usable id",
    (payload) => expectRefusal(verify(payload), "event_id_missing", 400),
  );

  test("only a deletion request survives a purge, whatever its shape", async () => {
    const deletion = finchnodeEvent("deletion.requested");
    const events = await Promise.all(
      [deletion, { ...deletion, data: 1 }, event, { ...event, data: 1 }].map(verify),
    );
    expect(events.map(webhooks.survivesPurge)).toEqual([true, true, false, false]);
  });
});
