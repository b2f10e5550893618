import { platform } from "#platform";
import { toBytes } from "../encoding/json";
import { errorLabel, HooksError, type HooksErrorCode } from "../errors/hooks-error";
import { assertOption, nonBlank, wholeNumber } from "../options/values";
import type { Hmac } from "../platform/platform";
import { type HeaderSource, readHeader, signatureHeaderHint } from "./headers";
import { synchronous } from "./synchronous";

/** What a signature header says. */
export interface SignatureClaim {
  /** The encoded digests. One match is enough. */
  digests: readonly string[];
  /** Text that is signed in front of the body. */
  signedPrefix?: string;
  /** The signed time, where the scheme has one. */
  signedAtMs?: number;
}

/** An HMAC-SHA256 signature scheme. */
export interface SignatureScheme {
  /** The header that carries the signature. */
  header: string;
  /** The form of its value, for error messages, such as `sha256=<hex>`. */
  format: string;
  /** How a digest is written. */
  encoding: "hex" | "base64";
  /** Splits the header's value, or gives `undefined` if it is malformed. `header` takes lower-case names. */
  parse(value: string, header: (name: string) => string | undefined): SignatureClaim | undefined;
  /** How far the signed time may be from now, either way. Default: five minutes. */
  toleranceMs?: number;
  /** Turns a secret into the HMAC key. Default: its UTF-8 bytes. */
  key?(secret: string): Uint8Array;
}

/** Replaces the whole signature check. It is called once per secret, and only `true` accepts. */
export type SignatureCheck = (delivery: {
  /** The exact bytes of the body. */
  body: Uint8Array;
  /** Reads a request header. */
  header(name: string): string | undefined;
  /** The secret to try. */
  secret: string;
}) => boolean | Promise<boolean>;

/** Throws or rejects unless one of the secrets signed the body. */
export type Verifier = (
  body: string | Uint8Array,
  headers: HeaderSource,
  secrets: readonly string[],
) => Promise<void> | undefined;

const MAX_PREPARED_KEYS = 4096;
const DIGEST_FORMS = { hex: /^[\da-f]{64}$/i, base64: /^[\w+/-]{43}=?$/ };

function canonical(digest: string, encoding: "hex" | "base64"): string {
  if (encoding === "hex") return digest.toLowerCase();
  return digest.replaceAll("-", "+").replaceAll("_", "/").padEnd(44, "=");
}

function equalInConstantTime(expected: string, given: string): boolean {
  let difference = expected.length ^ given.length;
  for (let i = 0; i < expected.length; i++) difference |= expected.charCodeAt(i) ^ given.charCodeAt(i);
  return difference === 0;
}

function anyMatch(expected: readonly string[], given: readonly string[]): boolean {
  for (const ours of expected) for (const theirs of given) if (equalInConstantTime(ours, theirs)) return true;
  return false;
}

function refusal(code: HooksErrorCode, message: string, headers: HeaderSource): HooksError {
  return new HooksError(code, `${message} ${signatureHeaderHint(headers)}`, { status: 401 });
}

function mismatch(headers: HeaderSource): HooksError {
  return refusal(
    "signature_mismatch",
    "The signature matches no secret. Check that the secret is this endpoint's, and that nothing alters the body.",
    headers,
  );
}

export function customVerifier(check: SignatureCheck): Verifier {
  return async (body, headers, secrets) => {
    const header = (name: string): string | undefined => readHeader(headers, name.toLowerCase());
    let thrown: string | undefined;
    for (const secret of secrets) {
      try {
        if ((await check({ body: toBytes(body), header, secret })) === true) return;
      } catch (error) {
        thrown = errorLabel(error);
      }
    }
    if (thrown === undefined) throw mismatch(headers);
    throw refusal("signature_malformed", `The custom signature check threw (${thrown}).`, headers);
  };
}

export function hmacVerifier(scheme: SignatureScheme, clock: () => number): Verifier {
  const { encoding, header } = scheme;
  const now = synchronous("now", clock);
  const key = synchronous("key", scheme.key ?? toBytes);
  const parse = synchronous("parse", scheme.parse.bind(scheme));
  const headerName = nonBlank("header", header).trim().toLowerCase();
  const toleranceMs = wholeNumber("toleranceMs", scheme.toleranceMs ?? 300_000, 0, Number.MAX_SAFE_INTEGER);
  assertOption(encoding === "hex" || encoding === "base64", '`encoding` must be "hex" or "base64".');
  const digestForm = DIGEST_FORMS[encoding];
  const prepared = new Map<string, Hmac>();

  function hmacFor(secret: string): Hmac {
    let hmac = prepared.get(secret);
    if (hmac === undefined) {
      if (prepared.size >= MAX_PREPARED_KEYS) prepared.clear();
      hmac = platform.hmac(key(secret));
      prepared.set(secret, hmac);
    }
    return hmac;
  }

  function malformed(headers: HeaderSource): HooksError {
    return refusal(
      "signature_malformed",
      `The ${header} header is not of the form ${scheme.format}.`,
      headers,
    );
  }

  function judge(claim: SignatureClaim, expected: readonly string[], headers: HeaderSource): undefined {
    // Providers write digests canonically, so the other spellings cost only those who use them.
    if (!anyMatch(expected, claim.digests)) {
      const wellFormed = claim.digests.filter((digest) => digestForm.test(digest));
      if (wellFormed.length === 0) throw malformed(headers);
      const respelt = wellFormed.map((digest) => canonical(digest, encoding));
      if (!anyMatch(expected, respelt)) throw mismatch(headers);
    }
    if (claim.signedAtMs === undefined) return;
    const skewMs = Math.abs(now() - claim.signedAtMs);
    if (skewMs <= toleranceMs) return;
    assertOption(!Number.isNaN(skewMs), "The `now` function must give milliseconds since the Unix epoch.");
    throw new HooksError(
      "signature_expired",
      `The signed time is ${Math.round(skewMs / 1000)} s from this machine's clock, and ${toleranceMs / 1000} s ` +
        "are allowed. Check the clock; if it is right, this is a replay.",
      { status: 401 },
    );
  }

  return (body, headers, secrets) => {
    const value = readHeader(headers, headerName);
    if (value === undefined) {
      const message = `The ${header} header is missing. Check that no proxy strips it.`;
      throw refusal("signature_missing", message, headers);
    }
    const claim = parse(value, (name) => readHeader(headers, name));
    if (claim === undefined || Number.isNaN(claim.signedAtMs)) throw malformed(headers);
    const expected = secrets.map((secret) => hmacFor(secret)(claim.signedPrefix ?? "", body, encoding));
    if (typeof expected[0] === "string") return judge(claim, expected as string[], headers);
    return Promise.all(expected).then((digests) => judge(claim, digests, headers));
  };
}
