import { createHmac } from "node:crypto";
import { describe, expect, test, vi } from "vitest";
import { compile, validate, z } from "zod";
import { signed } from "../../test/support/acme.mjs";
import { webhooks } from "../../test/support/provider";
import { platform as node } from "../platform/node";
import { platform as web } from "../platform/web";
import { eventReader } from "./event-reader";
import { route } from "./route";

describe.each([
  ["Node", node],
  ["Web Crypto", web],
])("%s", (_name, platform) => {
  test("gives the HMAC of RFC 4231's second case, in either encoding and however the text is split", async () => {
    const hmac = platform.hmac(new TextEncoder().encode("Jefe"));
    const hex = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    expect(await hmac("what do ya ", "want for nothing?", "hex")).toBe(hex);
    expect(await hmac("", Buffer.from("what do ya want for nothing?"), "base64")).toBe(
      Buffer.from(hex, "hex").toString("base64"),
    );
  });

  test("gives the SHA-256 of abc, so that fingerprints agree across runtimes", async () => {
    expect(await platform.digest("abc")).toBe("ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=");
  });
});

test("changing any one digit of the digest, or any one byte of the body, is refused", async () => {
  const { body, headers } = signed({ id: "e" });
  const flip = (text, i) => text.slice(0, i) + (text[i] === "0" ? "1" : "0") + text.slice(i + 1);
  const forged = [
    ...[...headers.signature].map((_, i) => ({ body, headers: { signature: flip(headers.signature, i) } })),
    ...[...body].map((_, i) => ({ body: flip(body, i), headers })),
  ];
  for (const each of forged)
    await expect(webhooks().verify(each)).rejects.toMatchObject({ code: "signature_mismatch", status: 401 });
});

test("bytes that are not UTF-8 are verified as they are", async () => {
  const body = Buffer.concat([
    Buffer.from('{"id":"e","type":"ping","text":"'),
    Buffer.of(0xff),
    Buffer.from('"}'),
  ]);
  const signature = createHmac("sha256", "s3cret").update(body).digest("hex");
  expect(
    await webhooks().verify({ body, headers: new Map([["SIGNATURE", signature.toUpperCase()]]) }),
  ).toMatchObject({ id: "e" });
});

test.each(["undefined", "null", "", " \n", [], ["ok", ""], '"quoted"', 42])(
  "the secret %o is refused at construction",
  (secret) => {
    expect(() => webhooks({ secret })).toThrow(expect.objectContaining({ code: "invalid_secret" }));
  },
);

test.each([Promise.resolve(false), "true", 1, {}])(
  "a custom check that gives %o accepts nothing",
  async (verdict) => {
    await expect(webhooks({ signature: () => verdict }).verify(signed({ id: "e" }))).rejects.toMatchObject({
      status: 401,
    });
  },
);

test("an id sent as a number is kept as text", async () => {
  expect(await webhooks().verify(signed({ id: 42, type: "novel" }))).toMatchObject({ id: "42" });
});

describe("eventReader", () => {
  const ping = z.looseObject({
    data: z.looseObject({ must: z.string(), tags: z.array(z.string()).optional() }),
    by: z.looseObject({ id: z.string() }).optional(),
  });
  const read = eventReader({ ping }, { compile, validate });

  test("sets odd optional values aside, and loses none", () => {
    const payload = { type: "ping", extra: 1, by: { name: "x" }, data: { must: "m", tags: ["a", 2] } };
    const before = structuredClone(payload);
    expect(read(payload)).toEqual({
      type: "ping",
      extra: 1,
      data: { must: "m" },
      unreadable: { by: { name: "x" }, "data.tags": ["a", 2] },
    });
    expect(payload).toEqual(before);
  });

  test.each([{ type: "ping", data: { must: 1 } }, { type: "ping" }, { type: "constructor" }, { type: 7 }])(
    "leaves %o unrecognized",
    (payload) => expect(read(payload)).toBeUndefined(),
  );
});

test("route prefers the type, then the family, then the fallback, and passes errors on", async () => {
  const routes = { "page.created": vi.fn(), "page.*": vi.fn(), "*": vi.fn() };
  for (const type of ["page.created", "page.moved", "page.locked", "comment.created"])
    await route({ id: "e", type }, routes);
  expect(Object.values(routes).map(({ mock }) => mock.calls.length)).toEqual([1, 2, 1]);
  await expect(route({ id: "e", type: "a" }, { a: () => Promise.reject(new Error("boom")) })).rejects.toThrow(
    "boom",
  );
});
