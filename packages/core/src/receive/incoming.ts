import { HooksError } from "../errors/hooks-error";
import { bodyNotRaw, type RawBody } from "../verify/body";
import type { HeaderSource } from "../verify/headers";

/** A request as an adapter hands it to an endpoint. */
export interface Incoming {
  /** The HTTP method, in capitals. */
  method: string;
  /** The whole URL, or its path and query. */
  url: string;
  /** The request's headers. */
  headers: HeaderSource;
  /** Gives the exact bytes. A streaming reader may stop once it has more than `maxBytes`. */
  readBody(maxBytes: number): RawBody | Promise<RawBody>;
}

/** What an adapter sends back. */
export interface Answer {
  /** The HTTP status. */
  readonly status: number;
  /** Headers, with lower-case names. */
  readonly headers: Readonly<Record<string, string>>;
  /** Empty on success, and otherwise JSON that holds only an error code. */
  readonly body: string;
}

export function bodyTooLarge(maxBytes: number): HooksError {
  const message = `The body is larger than ${maxBytes} bytes. If the provider really sends this much, raise \`maxBodyBytes\`.`;
  return new HooksError("body_too_large", message, { status: 413 });
}

export function bodyUnreadable(): HooksError {
  const message = "The connection ended before the whole body arrived. The provider will send it again.";
  return new HooksError("body_unreadable", message, { status: 400 });
}

export async function readRequestBody(request: Request, maxBytes: number): Promise<Uint8Array> {
  if (request.bodyUsed || request.body?.locked) throw bodyNotRaw();
  const reader = request.body?.getReader();
  const chunks: Uint8Array[] = [];
  let size = 0;
  while (reader) {
    const { done, value } = await reader.read().catch(() => Promise.reject(bodyUnreadable()));
    if (done) break;
    size += value.length;
    // Not cancelled: on some servers that drops the connection before the 413 is sent.
    if (size > maxBytes) throw bodyTooLarge(maxBytes);
    chunks.push(value);
  }
  return chunks.length === 1
    ? (chunks[0] as Uint8Array)
    : new Uint8Array(await new Blob(chunks).arrayBuffer());
}
