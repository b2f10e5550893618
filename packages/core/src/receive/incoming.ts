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
  /** Gives the exact bytes. A streaming reader passes them through `collector`, which bounds their memory. */
  readBody(maxBytes: number, collector: BodyCollector): RawBody | Promise<RawBody>;
}

/** Gathers a body that arrives in chunks. */
export interface BodyCollector {
  /** Takes the next chunk. */
  add(chunk: Uint8Array): void;
  /** Gives the whole body once it has ended, or throws the reason why it was stopped. */
  bytes(): Uint8Array;
  /** Set it to hear that no more is wanted: the body is too large or too slow. Reject with the reason. */
  onStop: ((reason: Error) => void) | undefined;
}

/** An unfinished upload is cut this long after its answer. Cutting it at once could lose the answer. */
export const LINGER_MS = 2000;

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

export function readRequestBody(request: Request, collector: BodyCollector): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    if (request.bodyUsed || request.body?.locked) return reject(bodyNotRaw());
    const reader = request.body?.getReader();
    if (reader === undefined) return resolve(collector.bytes());
    let isStopped = false;
    collector.onStop = (reason) => {
      isStopped = true;
      reject(reason);
      setTimeout(() => reader.cancel().catch(() => {}), LINGER_MS);
    };
    const readAll = async (): Promise<void> => {
      while (!isStopped) {
        const { done, value } = await reader.read();
        if (done) return resolve(collector.bytes());
        collector.add(value);
      }
    };
    readAll().catch(() => reject(bodyUnreadable()));
  });
}
