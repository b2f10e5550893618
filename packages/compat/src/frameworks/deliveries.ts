import { createHmac, randomUUID } from "node:crypto";
import { gzipSync } from "node:zlib";
import { bottariEvent } from "@hooks/bottari/testing";
import { serveOnLoopback } from "@hooks/core/testing";
import { finchnodeEvent } from "@hooks/finchnode/testing";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { secretOf } from "../../fixtures/consumer/endpoints.mjs";
import type { Received, Sent, Transport } from "./transport";

const MAX_BODY_BYTES = 1024 * 1024;
const SIGNATURE = "finchnode-signature";
const WIDE_TEXT = "é한🙂";

const hmac = (tenant: string, prefix: string, body: Buffer) =>
  createHmac("sha256", secretOf(tenant)).update(prefix).update(body).digest("hex");

const newEvent = (externalId = WIDE_TEXT) => finchnodeEvent("consent.granted", { data: { externalId } });
const bytesOf = (value: unknown) => Buffer.from(JSON.stringify(value));

function eventOfSize(bytes: number) {
  return newEvent("x".repeat(bytes - bytesOf(newEvent("")).length));
}

export function signed(body: Buffer = bytesOf(newEvent()), { tenant = "acme", ageSeconds = 0 } = {}) {
  const time = Math.floor(Date.now() / 1000) - ageSeconds;
  const headers = {
    "content-type": "application/json",
    [SIGNATURE]: `t=${time},v1=${hmac(tenant, `${time}.`, body)}`,
  };
  return { method: "POST", path: "/finchnode/acme", headers, body };
}

function signedByBottari(payload: unknown) {
  const body = bytesOf(payload);
  const headers = {
    "Content-Type": "application/json",
    "X-Bottari-Signature": `sha256=${hmac("acme", "", body)}`,
  };
  return { method: "POST", path: "/bottari/acme", headers, body };
}

type Signed = ReturnType<typeof signed>;

const withHeaders = (sent: Sent, headers: Sent["headers"]) => ({
  ...sent,
  headers: { ...sent.headers, ...headers },
});
const withSignature = (sent: Signed, edit: (signature: string) => string | string[]) =>
  withHeaders(sent, { [SIGNATURE]: edit(sent.headers[SIGNATURE]) });
const inChunks = (sent: Signed, at: number) => ({
  ...sent,
  body: [sent.body.subarray(0, at), sent.body.subarray(at)],
});

/** Ways to send one event, each of which must reach the handler as that event. */
const ACCEPTED: Record<string, (body: Buffer) => Sent> = {
  "a plain delivery": (body) => signed(body),
  "a character split across chunks": (body) => inChunks(signed(body), body.indexOf("🙂") + 2),
  "escapes and spacing that a round trip would alter": (body) =>
    signed(Buffer.from(` ${String(body).replace("é", "\\u00e9").replaceAll('":', '" :\t')}\r\n`)),
  "a byte order mark": (body) => signed(Buffer.concat([Buffer.from("\ufeff"), body])),
  "spaces in the signature header": (body) =>
    withSignature(signed(body), (value) => value.replace(",", ", ")),
  "a repeated signature header": (body) => withSignature(signed(body), (value) => [value, value]),
  "a signature spread over two headers": (body) => withSignature(signed(body), (value) => value.split(",")),
  "header names in capitals": (body) => {
    const sent = signed(body);
    return {
      ...sent,
      headers: { "CONTENT-TYPE": "application/json", "FINCHNODE-SIGNATURE": sent.headers[SIGNATURE] },
    };
  },
  "no content type": (body) => {
    const sent = signed(body);
    return { ...sent, headers: { [SIGNATURE]: sent.headers[SIGNATURE] } };
  },
  "the identity encoding": (body) => withHeaders(signed(body), { "content-encoding": "identity" }),
  ...Object.fromEntries(
    [
      "application/json; charset=UTF-8",
      "application/json; charset=iso-8859-1",
      "application/cloudevents+json",
      "application/x-www-form-urlencoded",
      "text/plain",
      "json",
      "",
    ].map((type) => [
      `the content type "${type}"`,
      (body: Buffer) => withHeaders(signed(body), { "content-type": type }),
    ]),
  ),
};

const oversized = () => signed(bytesOf(eventOfSize(MAX_BODY_BYTES + 1)));

const REFUSED: Record<string, [status: number, code: string, make: () => Sent]> = {
  "an altered body": [401, "signature_mismatch", () => ({ ...signed(), body: bytesOf(newEvent()) })],
  "an empty body": [401, "signature_mismatch", () => ({ ...signed(), body: Buffer.alloc(0) })],
  "an altered Bottari body": [
    401,
    "signature_mismatch",
    () => ({ ...signedByBottari({ id: "a" }), body: bytesOf({ id: "b" }) }),
  ],
  "another tenant's secret": [401, "signature_mismatch", () => signed(undefined, { tenant: "other" })],
  "no signature": [
    401,
    "signature_missing",
    () => ({ ...signed(), headers: { "content-type": "application/json" } }),
  ],
  "a short digest": [
    401,
    "signature_malformed",
    () => withSignature(signed(), (value) => value.slice(0, -2)),
  ],
  "a long digest": [401, "signature_malformed", () => withSignature(signed(), (value) => `${value}00`)],
  "a digest that is not hex": [
    401,
    "signature_malformed",
    () => withSignature(signed(), (value) => `${value.slice(0, -1)}z`),
  ],
  "a time that is not a number": [
    401,
    "signature_malformed",
    () => withSignature(signed(), (value) => value.replace(/\d+/, "now")),
  ],
  "an old signature": [401, "signature_expired", () => signed(undefined, { ageSeconds: 3600 })],
  "a signed body that is not JSON": [400, "event_id_missing", () => signed(Buffer.from("not JSON"))],
  "a compressed body": [
    415,
    "body_compressed",
    () => {
      const sent = signed();
      return withHeaders({ ...sent, body: gzipSync(sent.body) }, { "content-encoding": "gzip" });
    },
  ],
  "one byte too many, declared": [413, "body_too_large", oversized],
  "one byte too many, chunked": [413, "body_too_large", () => inChunks(oversized(), 1000)],
  "a GET": [405, "method_not_allowed", () => ({ ...signed(), method: "GET", body: Buffer.alloc(0) })],
  "a PUT": [405, "method_not_allowed", () => ({ ...signed(), method: "PUT" })],
};

/** The deliveries that a JSON parser in front of the endpoint refuses itself, with its status. */
export const STOPPED_BY_JSON_PARSER = {
  'the content type "application/json; charset=iso-8859-1"': 415,
  "a signed body that is not JSON": 400,
};

export function expectRefusal({ status, headers, body }: Received, expected: number, code: string) {
  expect({ status, body }).toEqual({ status: expected, body: JSON.stringify({ error: code }) });
  expect(headers["content-type"]).toMatch(/^application\/json/);
  if (status === 405) expect(headers.allow).toBe("POST");
}

/** Registers the shared suite. `start` mounts the application of `fixtures/consumer/endpoints.mjs`. */
export function deliverySuite(
  start: (observerUrl: string) => Promise<Transport>,
  stoppedEarlier: Record<string, number> = {},
) {
  let transport: Transport;
  let observed: unknown[];
  let onHandle: () => unknown;

  beforeAll(async () => {
    const observer = await serveOnLoopback(async (request) => {
      observed.push(await request.json());
      return new Response(String(await onHandle()));
    });
    transport = await start(observer.url);
    return observer.close;
  });
  afterAll(() => transport?.close());
  beforeEach(() => {
    observed = [];
    onHandle = () => {};
  });

  async function expectHandled(sent: Sent, event: unknown, scope = "acme") {
    expect(await transport.send(sent)).toMatchObject({ status: 200, body: "" });
    expect(observed.splice(0)).toEqual([{ event, scope }]);
  }

  async function expectStopped(name: string, sent: Sent) {
    expect((await transport.send(sent)).status).toBe(stoppedEarlier[name]);
    expect(observed).toEqual([]);
  }

  for (const [name, make] of Object.entries(ACCEPTED)) {
    const event = newEvent();
    if (name in stoppedEarlier)
      test(`the framework stops ${name}`, () => expectStopped(name, make(bytesOf(event))));
    else test(`accepts ${name}`, () => expectHandled(make(bytesOf(event)), event));
  }

  for (const [name, [status, code, make]] of Object.entries(REFUSED)) {
    if (name in stoppedEarlier) test(`the framework stops ${name}`, () => expectStopped(name, make()));
    else {
      test(`refuses ${name}`, async () => {
        expectRefusal(await transport.send(make()), status, code);
        expect(observed).toEqual([]);
      });
    }
  }

  test("verifies bytes that are not UTF-8 before it decodes them", async () => {
    const event = newEvent("?");
    const body = bytesOf(event);
    body[body.indexOf("?")] = 0xff;
    await expectHandled(signed(body), { ...event, data: { ...event.data, externalId: "\ufffd" } });
  });

  test("accepts a body of exactly the limit", async () => {
    const event = eventOfSize(MAX_BODY_BYTES);
    await expectHandled(signed(bytesOf(event)), event);
  });

  test("accepts a fresh retry of an event from 41 hours ago", async () => {
    const event = { ...newEvent(), createdAt: new Date(Date.now() - 41 * 3_600_000).toISOString() };
    await expectHandled(signed(bytesOf(event)), event);
  });

  test("hands over a new type whole", async () => {
    const payload = { id: randomUUID(), type: "new.type", extra: [1] };
    await expectHandled(signed(bytesOf(payload)), { type: "unrecognized", id: payload.id, payload });
  });

  test("accepts Bottari's handshake, and then its event", async () => {
    expect((await transport.send(signedByBottari({ verification_token: "token-1" }))).status).toBe(200);
    expect(observed.splice(0)).toEqual([{ token: "token-1", scope: "acme" }]);
    const event = bottariEvent("page.created");
    await expectHandled(signedByBottari(event), event);
  });

  test("reads the scope from the path, the query or a header, and claims per scope", async () => {
    const event = newEvent();
    const from = (tenant: string) => signed(bytesOf(event), { tenant });
    const odd = "é a&b+c%20";
    await expectHandled({ ...from("é 1"), path: "/finchnode/%C3%A9%201" }, event, "é 1");
    await expectHandled(
      { ...from(odd), path: `/finchnode/acme?a=1&a=2&tenant=${encodeURIComponent(odd)}` },
      event,
      odd,
    );
    await expectHandled(withHeaders(from("third"), { "X-Tenant": "third" }), event, "third");
  });

  test("acknowledges a duplicate without handling it", async () => {
    const event = newEvent();
    await expectHandled(signed(bytesOf(event)), event);
    expect((await transport.send(signed(bytesOf(event)))).status).toBe(200);
    expect(observed).toEqual([]);
  });

  test("gives no 2xx to a failing handler or to a copy that overlaps it, and handles the retry", async () => {
    const event = newEvent();
    const sent = signed(bytesOf(event));
    let overlapping: Received | undefined;
    onHandle = async () => {
      overlapping = await transport.send(sent);
      return "throw";
    };
    expectRefusal(await transport.send(sent), 500, "handler_failed");
    expectRefusal(overlapping as Received, 503, "in_progress");
    expect(observed.splice(0)).toHaveLength(1);
    onHandle = () => {};
    await expectHandled(sent, event);
  });

  test("handles twenty events at once, each one time", async () => {
    const events = Array.from({ length: 20 }, () => newEvent());
    const answers = await Promise.all(events.map((event) => transport.send(signed(bytesOf(event)))));
    expect(answers.map(({ status }) => status)).toEqual(events.map(() => 200));
    expect(observed).toHaveLength(20);
    expect(observed).toEqual(expect.arrayContaining(events.map((event) => ({ event, scope: "acme" }))));
  });
}
