import { createHmac } from "node:crypto";
import { inspect } from "node:util";
import { describe, expect, test, vi } from "vitest";
import { failure } from "../test/support";
import { bottariWebhooks, HooksError } from "./index";
import { bottariEvent } from "./testing";

const secret = "secret-MARKER";
const webhooks = bottariWebhooks({ secret });
const event = bottariEvent("page.created", { workspace_name: "Zoë & 보따리 MARKER" });
const body = JSON.stringify(event);
const hmac = (bytes, key = secret, encoding = "hex") =>
  createHmac("sha256", key).update(bytes).digest(encoding);
const signed = (bytes, key = secret) => ({
  body: bytes,
  headers: { "x-bottari-signature": `sha256=${hmac(bytes, key)}` },
});
const { headers } = signed(body);
const signature = headers["x-bottari-signature"];

async function refusal(verifying) {
  const error = await failure(verifying);
  expect(error).toBeInstanceOf(HooksError);
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain("MARKER");
  return `${error.status} ${error.code}`;
}

describe("bytes", () => {
  const bytes = new TextEncoder().encode(body);
  const padded = new Uint8Array([0, ...bytes, 0]);

  test.each([
    ["a string", body],
    ["a Buffer", Buffer.from(body)],
    ["an ArrayBuffer", bytes.buffer],
    ["part of a larger array", padded.subarray(1, -1)],
    ["a DataView", new DataView(padded.buffer, 1, bytes.length)],
  ])("%s verifies", async (_, form) => {
    expect(await webhooks.verify({ body: form, headers })).toEqual(event);
  });

  test("a parsed body is refused with its cause", async () => {
    expect(await refusal(webhooks.verify({ body: event, headers }))).toBe("500 body_not_raw");
  });

  test("escapes are signed as they were sent", async () => {
    const escaped = body.replace("&", "\\u0026");
    expect(await webhooks.verify(signed(escaped))).toEqual(event);
    expect(await refusal(webhooks.verify({ body: escaped, headers }))).toBe("401 signature_mismatch");
  });

  test("bytes that are not UTF-8 are verified before they are decoded", async () => {
    const odd = Buffer.from(JSON.stringify({ ...event, workspace_name: "\xff" }), "latin1");
    expect(await webhooks.verify(signed(odd))).toMatchObject({ workspace_name: "\ufffd" });
  });

  test("a byte order mark is verified, then ignored", async () => {
    for (const marked of [`\ufeff${body}`, Buffer.from(`\ufeff${body}`)]) {
      expect(await webhooks.verify(signed(marked))).toEqual(event);
      expect(await refusal(webhooks.verify({ body: marked, headers }))).toBe("401 signature_mismatch");
    }
  });

  test("a compressed body is refused by name", async () => {
    const compressed = { body, headers: { ...headers, "Content-Encoding": "gzip" } };
    expect(await refusal(webhooks.verify(compressed))).toBe("415 body_compressed");
  });

  test.each(["MARKER{", "[]", '{"type":"page.created"}', '{"id":" "}'])(
    "signed %s has no id",
    async (text) => {
      expect(await refusal(webhooks.verify(signed(text)))).toBe("400 event_id_missing");
    },
  );

  test("a retry of an old event is accepted", async () => {
    const old = {
      ...event,
      timestamp: new Date(Date.now() - 41 * 3_600_000).toISOString(),
      attempt_number: 8,
    };
    expect(await webhooks.verify(signed(JSON.stringify(old)))).toEqual(old);
  });
});

describe("headers", () => {
  test.each([
    ["in any case", { "X-BOTTARI-Signature": signature }],
    ["as a list", { "x-bottari-signature": [signature] }],
    ["as Headers", new Headers(headers)],
    [
      "repeated, with a space after the comma",
      { "x-bottari-signature": `sha256=${"0".repeat(64)}, ${signature}` },
    ],
    ["with an upper-case digest", { "x-bottari-signature": `sha256=${hmac(body).toUpperCase()}` }],
  ])("%s", async (_, form) => {
    expect(await webhooks.verify({ body, headers: form })).toEqual(event);
  });

  test.each([
    signature.slice(0, -2),
    `${signature}00`,
    `sha256=${"z".repeat(64)}`,
    "sha256=",
    hmac(body),
    ",",
  ])("%s is malformed", async (value) => {
    const verifying = webhooks.verify({ body, headers: { "x-bottari-signature": value } });
    expect(await refusal(verifying)).toBe("401 signature_malformed");
  });

  test("a refusal names the signature-like headers that did arrive", async () => {
    const error = await failure(webhooks.verify({ body, headers: { "Bottari-Signature": signature } }));
    expect(error.code).toBe("signature_missing");
    expect(error.message).toContain("arrived: bottari-signature");
    expect(error.message).not.toContain(hmac(body));
  });
});

describe("secrets", () => {
  test.each([[`${secret}\n`], [["old", secret]], [async () => [secret]]])("%j works", async (source) => {
    expect(await bottariWebhooks({ secret: source }).verify({ body, headers })).toEqual(event);
  });

  test.each([[undefined], [" "], [[]], [[secret, undefined]], [`"${secret}"`]])(
    "%j is refused",
    async (source) => {
      expect(await refusal((async () => bottariWebhooks({ secret: source }))())).toBe(
        "undefined invalid_secret",
      );
    },
  );

  test("a function that gives nothing is a 503", async () => {
    const verifying = bottariWebhooks({ secret: () => undefined }).verify({ body, headers });
    expect(await refusal(verifying)).toBe("503 secret_unavailable");
  });

  test("one tenant cannot sign for another", async () => {
    const tenants = bottariWebhooks({ secret: (scope) => `secret-${scope}` });
    expect(await tenants.verify({ ...signed(body, "secret-a"), scope: "a" })).toEqual(event);
    expect(await refusal(tenants.verify({ ...signed(body, "secret-a"), scope: "b" }))).toBe(
      "401 signature_mismatch",
    );
  });
});

describe("another scheme", () => {
  test.each([
    [{ header: "Other-Signature" }, { "other-signature": signature }],
    [{ prefix: "" }, { "x-bottari-signature": hmac(body) }],
    [{ prefix: "v1,", encoding: "base64" }, { "x-bottari-signature": `v1,${hmac(body, secret, "base64")}` }],
    [({ body, header, secret }) => header("Proof") === hmac(body, secret), { proof: hmac(body) }],
  ])("%j replaces the assumed one", async (scheme, own) => {
    const replaced = bottariWebhooks({ secret, signature: scheme });
    expect(await replaced.verify({ body, headers: own })).toEqual(event);
    expect(await refusal(replaced.verify({ body: `${body} `, headers: own }))).toBe("401 signature_mismatch");
    expect(await refusal(replaced.verify({ body, headers }))).toMatch(/^401/);
  });

  test.each([undefined, { secret, signature: "sha256" }, { secret, signature: { encoding: "hex2" } }])(
    "the options %j are refused",
    (options) =>
      expect(() => bottariWebhooks(options)).toThrow(expect.objectContaining({ code: "invalid_option" })),
  );
});

describe("the handshake", () => {
  const token = "token-MARKER";
  const handshake = signed(JSON.stringify({ verification_token: token }), token);

  test("a bare verify rejects it with its own code", async () => {
    expect(await refusal(webhooks.verify(handshake))).toBe("401 handshake");
  });

  test.each([undefined, "", [undefined]])("reaches the callback while the secret is %j", async (unset) => {
    const onHandshake = vi.fn();
    const fresh = bottariWebhooks({ secret: unset, onHandshake });
    expect(await refusal(fresh.verify({ ...handshake, scope: "a" }))).toBe("200 handshake");
    expect(onHandshake.mock.calls).toEqual([[token, "a"]]);
    expect(await refusal(fresh.verify(signed(body, token)))).toBe("503 secret_unavailable");
  });

  test("never replaces the secret", async () => {
    const open = bottariWebhooks({ secret, onHandshake() {} });
    expect(await refusal(open.verify(handshake))).toBe("200 handshake");
    expect(await refusal(open.verify(signed(body, token)))).toBe("401 signature_mismatch");
    expect(await open.verify({ body, headers })).toEqual(event);
  });

  test.each([{ verification_token: "a\nb" }, { ...event, verification_token: token }])(
    "%# is not one",
    async (fake) => {
      const onHandshake = vi.fn();
      const verifying = bottariWebhooks({ secret, onHandshake }).verify(signed(JSON.stringify(fake), token));
      expect(await refusal(verifying)).toBe("401 signature_mismatch");
      expect(onHandshake).not.toHaveBeenCalled();
    },
  );
});
