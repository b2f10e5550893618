import { createHmac } from "node:crypto";
import { expect, test } from "vitest";
import { bottariWebhooks } from "..";
import { bottariEvent, bottariSimulator, findSignatureOption } from ".";

const bare = Buffer.from("a key of some length, and more").toString("base64");
const secret = `secret_${bare}`;
const body = JSON.stringify(bottariEvent("page.created", { workspace_name: 'Café "A"  B' }));
const sign = (encoding, { hash = "sha256", key = secret, before = "" } = {}) =>
  createHmac(hash, key)
    .update(before + body)
    .digest(encoding);

test("a simulator's event and handshake need no option", async () => {
  const sim = bottariSimulator();
  const advice: string[] = [];
  const capture = async (request) => {
    const delivery = { body: await request.arrayBuffer(), headers: request.headers };
    advice.push((await findSignatureOption(delivery, { secret: `${sim.secret}\n` })).advice);
    return new Response();
  };
  await sim.handshake(capture);
  sim.deliverTo(capture);
  sim.createRow();
  await sim.settle();
  expect(advice).toEqual(Array(2).fill("The assumed scheme holds. Leave `signature` unset."));
});

test.each([
  { "Bottari-Signature": `sha256=${sign("hex")}` },
  { "X-Bottari-Signature": sign("hex").toUpperCase() },
  { "X-Bottari-Signature": `sha256=${sign("base64")}` },
  { "x-hook": [`v1=${"0".repeat(64)}`, `v1=${sign("hex")}`] },
  { Authorization: `HMAC ${sign("base64url")}` },
  { "x-hook": `t=1800000000, v1=${sign("hex")}` },
  { "x-hook": `v1,${sign("base64")}` },
])("the option that is named for %j verifies it", async (headers) => {
  await expect(bottariWebhooks({ secret }).verify({ body, headers })).rejects.toThrow();
  const { signature, advice } = await findSignatureOption({ body, headers }, { secret });
  expect(advice).toContain(JSON.stringify(signature));
  expect((await bottariWebhooks({ secret, signature }).verify({ body, headers })).type).toBe("page.created");
});

test.each([
  [{ s: `sha1=${sign("hex", { hash: "sha1" })}` }, "hex HMAC-SHA-1 of `<body>`, keyed with the whole secret"],
  [{ s: sign("hex", { key: bare }) }, "keyed with the secret without its prefix."],
  [{ s: `sig="${sign("hex")}"` }, "hex HMAC-SHA-256 of `<body>`"],
  [{ s: `t=1800000000,v1=${sign("hex", { before: "1800000000." })}` }, "`<time in s>.<body>`"],
  [
    {
      "a-id": "m1",
      at: "1800000000",
      s: `v1,${sign("base64", { key: Buffer.from(bare, "base64"), before: "m1.1800000000." })}`,
    },
    "`<a-id>.<time in at>.<body>`, keyed with the secret without its prefix, decoded from base64",
  ],
  [{ s: sign("hex", { key: "another" }) }, "No header holds"],
])("scheme %# takes more than a format, and is described", async (headers, words) => {
  const finding = await findSignatureOption({ body, headers }, { secret });
  expect(finding).toEqual({ signature: undefined, advice: expect.stringContaining(words) });
  expect(finding.advice).not.toContain(bare);
});

test.each([`${body}\n`, JSON.stringify(JSON.parse(body), null, 2)])(
  "a body that gained white space is noticed (%#)",
  async (saved) => {
    const { signature, advice } = await findSignatureOption(
      { body: saved, headers: { s: sign("hex") } },
      { secret },
    );
    expect(signature).toEqual({ header: "s", prefix: "", encoding: "hex" });
    expect(advice).toContain("white space");
  },
);

test("a parsed body is refused", async () => {
  await expect(findSignatureOption({ body: {}, headers: {} }, { secret })).rejects.toThrow("not parsed JSON");
});
