import type { AddressInfo } from "node:net";
import { errorLabel, HooksError } from "../errors/hooks-error";
import { refuseUnknownOptions } from "../options/names";
import { wholeNumber } from "../options/values";

/** Where to serve. The host is always 127.0.0.1. */
export interface ListenOptions {
  /** Default: 0, which takes a free one. */
  port?: number;
}

/** An HTTP server on 127.0.0.1. */
export interface LoopbackServer {
  /** Its origin, such as `http://127.0.0.1:49152`. */
  url: string;
  /** Stops it and drops its connections. */
  close(): Promise<void>;
}

/** Serves a `fetch` handler on loopback. A handler that throws drops the connection. */
export async function serveOnLoopback(
  handler: (request: Request) => Response | Promise<Response>,
  options: ListenOptions = {},
): Promise<LoopbackServer> {
  refuseUnknownOptions("listen", options, { port: true });
  const port = wholeNumber("port", options.port ?? 0, 0, 65_535);
  const [{ default: events }, { createServer }, { buffer }] = await Promise.all([
    import("node:events"),
    import("node:http"),
    import("node:stream/consumers"),
  ]);
  const server = createServer(async (incoming, outgoing) => {
    try {
      const body = await buffer(incoming);
      const response = await handler(
        new Request(url + incoming.url, {
          method: incoming.method,
          headers: incoming.headers as Record<string, string>,
          body: body.length > 0 ? body : undefined,
        }),
      );
      const bytes = new Uint8Array(await response.arrayBuffer());
      // The handler's own `Date`, or none: the real time would contradict a virtual clock.
      outgoing.sendDate = false;
      outgoing.writeHead(response.status, Object.fromEntries(response.headers)).end(bytes);
    } catch {
      outgoing.destroy();
    }
  });
  await events.once(server.listen(port, "127.0.0.1"), "listening").catch((error: unknown) => {
    const message = `Could not listen on port ${port} (${errorLabel(error)}). Choose another \`port\`.`;
    throw new HooksError("invalid_option", message);
  });
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    url,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
