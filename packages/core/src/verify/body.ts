import { HooksError } from "../errors/hooks-error";

/** A request body exactly as it arrived: text, or bytes in any form. Never a parsed object. */
export type RawBody = string | ArrayBufferLike | ArrayBufferView;

export function bodyNotRaw(): HooksError {
  return new HooksError(
    "body_not_raw",
    "The raw request body is gone: a body parser or other code read it first, and the signature covers " +
      "the exact bytes. Mount the endpoint before any body parser, or have the framework keep the raw body.",
    { status: 500 },
  );
}

export function exactBody(body: unknown): string | Uint8Array {
  if (typeof body === "string" || body instanceof Uint8Array) return body;
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
  // Not `instanceof`, which fails for a buffer from another realm, as under Jest.
  if (/ArrayBuffer]$/.test(Object.prototype.toString.call(body))) return new Uint8Array(body as ArrayBuffer);
  if (body instanceof Promise)
    throw new HooksError("body_not_raw", "The body is a promise. Add `await`.", { status: 500 });
  throw bodyNotRaw();
}

export function refuseCompressed(contentEncoding: string | undefined): void {
  if (contentEncoding === undefined || contentEncoding.toLowerCase() === "identity") return;
  throw new HooksError(
    "body_compressed",
    "The request has a Content-Encoding, so its bytes are not the ones that were signed. " +
      "Turn off request compression in the proxy or sender.",
    { status: 415 },
  );
}
