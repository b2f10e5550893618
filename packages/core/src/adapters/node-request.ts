import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import { bodyTooLarge, bodyUnreadable, type Incoming } from "../receive/incoming";
import { bodyNotRaw, type RawBody } from "../verify/body";

/** A Node request, with what frameworks add to it. */
export type NodeRequest = IncomingMessage & { body?: unknown; rawBody?: unknown; originalUrl?: string };

function readStream(stream: Readable, maxBytes: number): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    if (stream.readableEncoding) return reject(bodyNotRaw());
    if (stream.destroyed) return reject(bodyUnreadable());
    const chunks: Buffer[] = [];
    let size = 0;
    const collect = (chunk: Buffer): void => {
      size += chunk.length;
      chunks.push(chunk);
      if (size <= maxBytes) return;
      // The rest flows away unread. Cutting the connection instead could lose the 413.
      stream.off("data", collect);
      chunks.length = 0;
      reject(bodyTooLarge(maxBytes));
    };
    stream.on("data", collect);
    stream.on("end", () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)));
    stream.on("error", () => reject(bodyUnreadable()));
    stream.resume();
  });
}

/** `kept` is where a framework may have left the bytes. A parsed object there is refused by the endpoint. */
export function fromNodeRequest(
  request: NodeRequest,
  stream: Readable = request,
  kept: unknown = request.rawBody ?? request.body,
): Incoming {
  return {
    method: request.method ?? "",
    url: request.originalUrl ?? request.url ?? "/",
    headers: request.headers,
    readBody: (maxBytes) =>
      stream.readableDidRead || stream.readableEnded ? (kept as RawBody) : readStream(stream, maxBytes),
  };
}
