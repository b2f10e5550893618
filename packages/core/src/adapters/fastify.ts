/**
 * The adapter for Fastify.
 *
 * @example
 * ```ts
 * import type { Endpoint } from "@hooks/core";
 * import { toFastifyPlugin } from "@hooks/core/fastify";
 * import Fastify from "fastify";
 *
 * declare const inbox: Endpoint;
 * const app = Fastify();
 * await app.register(toFastifyPlugin(inbox), { prefix: "/webhooks/finchnode" });
 * ```
 *
 * @module
 */
import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import type { Endpoint } from "../receive/endpoint";
import { assertEndpoint } from "./assert-endpoint";
import { cutIfUnfinished, fromNodeRequest } from "./node-request";

interface Reply {
  code(status: number): Reply;
  headers(headers: Readonly<Record<string, string>>): Reply;
  send(body: string): Reply;
}

interface Instance {
  addHook(name: "preParsing", hook: (request: { headers: object }) => Promise<void>): void;
  removeAllContentTypeParsers(): void;
  addContentTypeParser(
    type: string,
    parser: (request: unknown, payload: Readable, done: (error: null, body: Readable) => void) => void,
  ): void;
  all(
    path: string,
    handler: (
      request: { raw: IncomingMessage; body?: Readable; rawBody?: unknown },
      reply: Reply,
    ) => Promise<Reply>,
  ): void;
}

/**
 * Turns a receiver or an inbox into a plugin that serves its `prefix`. The plugin is encapsulated, so only
 * its own route sees raw bodies, and the application's other routes still get parsed JSON.
 */
export function toFastifyPlugin(endpoint: Endpoint): (fastify: unknown) => Promise<void> {
  assertEndpoint(endpoint);
  return async (fastify) => {
    const instance = fastify as Instance;
    // Fastify refuses a malformed Content-Type before any parser runs. `raw.headers` keeps what was sent.
    instance.addHook("preParsing", async (request) => {
      request.headers = { ...request.headers, "content-type": "application/octet-stream" };
    });
    instance.removeAllContentTypeParsers();
    instance.addContentTypeParser("*", (_request, payload, done) => done(null, payload));
    instance.all("/", async (request, reply) => {
      const { status, headers, body } = await endpoint.handle(
        fromNodeRequest(request.raw, request.body, request.rawBody),
      );
      cutIfUnfinished(request.raw);
      return reply.code(status).headers(headers).send(body);
    });
  };
}
