import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import { type BodyCollector, bodyUnreadable, type Incoming, LINGER_MS } from "../receive/incoming";
import { bodyNotRaw, type RawBody } from "../verify/body";

/** A Node request, with what frameworks add to it. */
export type NodeRequest = IncomingMessage & { body?: unknown; rawBody?: unknown; originalUrl?: string };

function readStream(stream: Readable, collector: BodyCollector): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    if (stream.readableEncoding) return reject(bodyNotRaw());
    if (stream.destroyed) return reject(bodyUnreadable());
    const collect = (chunk: Buffer): void => collector.add(chunk);
    const finish = (): void => resolve(collector.bytes());
    collector.onStop = (reason) => {
      stream.off("data", collect).off("end", finish);
      reject(reason);
    };
    stream.on("data", collect).on("end", finish);
    stream.on("error", () => reject(bodyUnreadable()));
    stream.resume();
  });
}

/** Call it with the answer. Node would otherwise read and discard the rest of the body for minutes. */
export function cutIfUnfinished(request: IncomingMessage): void {
  if (request.complete !== false) return;
  setTimeout(() => request.complete || request.socket.destroy(), LINGER_MS).unref();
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
    readBody: (_maxBytes, collector) =>
      stream.readableDidRead || stream.readableEnded ? (kept as RawBody) : readStream(stream, collector),
  };
}
