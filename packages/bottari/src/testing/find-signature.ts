import type { Delivery } from "@hooks/core";
import { assertOption, isObject, nonBlank, refuseUnknownOptions } from "@hooks/core/provider";
import { assumedSignature, type BottariSignatureFormat } from "../webhooks";

/** How a captured delivery was signed. It holds neither the secret nor the body. */
export interface SignatureFinding {
  /** The `signature` option that verifies the delivery. It is `undefined` if only a function can, or nothing matched. */
  signature: Required<BottariSignatureFormat> | undefined;
  /** What was found and what to do, in words. */
  advice: string;
}

/** One guess at a part of the scheme. The first of each kind is the assumed one. */
interface Guess<Value> {
  words: string;
  value: Value;
}

type Header = readonly [name: string, value: string];

const utf8 = (text: string): Uint8Array<ArrayBuffer> => new TextEncoder().encode(text);

function textOf(body: Delivery["body"]): string {
  if (typeof body === "string") return body;
  assertOption(
    isObject(body as unknown) && "byteLength" in body,
    "`body` must be the text or bytes that arrived, not parsed JSON.",
  );
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(body as ArrayBuffer);
}

/** A body that was saved to a file or shown in a console has often gained white space. */
function bodyGuesses(body: string): string[] {
  const compact = body.replace(/("(?:[^"\\]|\\.)*")|\s+/g, "$1");
  return [...new Set([body, body.trim(), compact])];
}

function keyGuesses(secret: string): Guess<Uint8Array<ArrayBuffer>>[] {
  const bare = secret.replace(/^[a-z]+_(?=.)/i, "");
  const guesses = [{ words: "the whole secret", value: utf8(secret) }];
  if (bare !== secret) guesses.push({ words: "the secret without its prefix", value: utf8(bare) });
  if (/^([\da-z+/]{4})+([\da-z+/]{2}(==)?|[\da-z+/]{3}=?)?$/i.test(bare)) {
    const value = Uint8Array.from(atob(bare), (character) => character.charCodeAt(0));
    guesses.push({ words: "the secret without its prefix, decoded from base64", value });
  }
  return guesses;
}

/** What other providers sign in front of the body. */
function preambleGuesses(headers: Header[]): Guess<string>[] {
  const ids = headers.filter(([name]) => name.endsWith("-id"));
  const timed = headers.flatMap(([name, value]) => {
    const time = /(?:^|\bts?=)(\d{10,13})\b/.exec(value)?.[1];
    if (time === undefined) return [];
    return [
      { words: `<time in ${name}>.`, value: `${time}.` },
      { words: `<time in ${name}>`, value: time },
      { words: `v0:<time in ${name}>:`, value: `v0:${time}:` },
      ...ids.map(([idName, id]) => ({ words: `<${idName}>.<time in ${name}>.`, value: `${id}.${time}.` })),
    ];
  });
  return [{ words: "", value: "" }, ...timed];
}

async function hmac(hash: string, key: Uint8Array<ArrayBuffer>, text: string): Promise<number[]> {
  const prepared = await crypto.subtle.importKey("raw", key, { name: "HMAC", hash }, false, ["sign"]);
  return [...new Uint8Array(await crypto.subtle.sign("HMAC", prepared, utf8(text)))];
}

/** Where a digest stands among the headers. It `endsPart` if nothing follows it but a comma. */
function locate(
  digest: number[],
  headers: Header[],
): { format: Required<BottariSignatureFormat>; endsPart: boolean } | undefined {
  const hex = digest.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const base64 = btoa(String.fromCharCode(...digest)).replace(/=+$/, "");
  for (const [header, value] of headers) {
    for (const part of value.split(",").map((each) => each.trim())) {
      const hexAt = part.toLowerCase().indexOf(hex);
      const at = hexAt >= 0 ? hexAt : part.replaceAll("-", "+").replaceAll("_", "/").indexOf(base64);
      if (at < 0) continue;
      const rest = part.slice(at + (hexAt >= 0 ? hex : base64).length);
      const encoding = hexAt >= 0 ? "hex" : "base64";
      const endsPart = rest === "" || (encoding === "base64" && rest === "=");
      return { format: { header, prefix: part.slice(0, at), encoding }, endsPart };
    }
  }
  return undefined;
}

function optionFinding(signature: Required<BottariSignatureFormat>): SignatureFinding {
  const { header, prefix, encoding } = assumedSignature;
  const isAssumed =
    signature.header === header.toLowerCase() &&
    signature.prefix === prefix &&
    signature.encoding === encoding;
  const advice = isAssumed
    ? "The assumed scheme holds. Leave `signature` unset."
    : `Pass \`signature: ${JSON.stringify(signature)}\` to \`bottariWebhooks\`.`;
  return { signature, advice };
}

async function search(
  body: string,
  headers: Header[],
  secret: string,
): Promise<SignatureFinding | undefined> {
  const keys = keyGuesses(secret);
  for (const hash of ["SHA-256", "SHA-1", "SHA-512"]) {
    for (const key of keys) {
      for (const preamble of preambleGuesses(headers)) {
        const found = locate(await hmac(hash, key.value, preamble.value + body), headers);
        if (found === undefined) continue;
        const { format, endsPart } = found;
        if (hash === "SHA-256" && key === keys[0] && preamble.value === "" && endsPart)
          return optionFinding(format);
        const advice =
          `The header ${format.header} holds the ${format.encoding} HMAC-${hash} of \`${preamble.words}<body>\`, ` +
          `keyed with ${key.words}. Pass \`bottariWebhooks\` a \`signature\` function that checks this.`;
        return { signature: undefined, advice };
      }
    }
  }
  return undefined;
}

/**
 * Finds how one real delivery was signed, and names the `signature` option that verifies it. It sends nothing.
 *
 * @example
 * ```ts
 * import { findSignatureOption } from "@hooks/bottari/testing";
 *
 * declare const request: Request;
 *
 * const delivery = { body: await request.arrayBuffer(), headers: request.headers };
 * const { advice } = await findSignatureOption(delivery, { secret: process.env.BOTTARI_WEBHOOK_SECRET });
 * console.log(advice);
 * ```
 */
export async function findSignatureOption(
  delivery: Pick<Delivery, "body" | "headers">,
  options: { secret: string | undefined },
): Promise<SignatureFinding> {
  refuseUnknownOptions("findSignatureOption", options, { secret: true });
  const secret = nonBlank("secret", options.secret).trim();
  assertOption(
    typeof delivery?.headers === "object" && delivery.headers !== null,
    "`findSignatureOption` takes a delivery's `{ body, headers }`.",
  );
  const given =
    Symbol.iterator in delivery.headers ? [...delivery.headers] : Object.entries(delivery.headers);
  const headers = given.map(([name, value]): Header => [name.toLowerCase(), String(value ?? "").trim()]);
  const captured = textOf(delivery.body);

  for (const body of bodyGuesses(captured)) {
    const finding = await search(body, headers, secret);
    if (finding === undefined) continue;
    if (body === captured) return finding;
    return { ...finding, advice: `${finding.advice} The captured body has white space that was not signed.` };
  }
  const advice =
    "No header holds an HMAC of this body by any scheme that was tried. Check that the secret is this " +
    "subscription's, that the body is exactly as it arrived, and that every header was captured.";
  return { signature: undefined, advice };
}
