/**
 * The adapter for `node:http`, Express 4 and 5, and NestJS on Express.
 *
 * @example
 * ```ts
 * import { createServer } from "node:http";
 * import type { Endpoint } from "@hooks/core";
 * import { toNodeHandler } from "@hooks/core/node";
 *
 * declare const inbox: Endpoint;
 * createServer(toNodeHandler(inbox)).listen(3000);
 * ```
 *
 * @module
 */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Endpoint } from "../receive/endpoint";
import { assertEndpoint } from "./assert-endpoint";
import { cutIfUnfinished, fromNodeRequest } from "./node-request";

/**
 * Turns a receiver or an inbox into a request listener. Mount it before any body parser. If one ran first,
 * it uses `request.rawBody`, or a `request.body` that is still raw, and otherwise answers 500 `body_not_raw`.
 */
export function toNodeHandler(
  endpoint: Endpoint,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  assertEndpoint(endpoint);
  return async (request, response) => {
    const { status, headers, body } = await endpoint.handle(fromNodeRequest(request));
    cutIfUnfinished(request);
    // A framework's own time-out may have answered already.
    if (response.headersSent) return;
    // Measurably quicker than `writeHead`, and Node adds the length.
    response.statusCode = status;
    for (const name in headers) response.setHeader(name, headers[name] as string);
    response.end(body);
  };
}
