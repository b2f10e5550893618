import type { AddressInfo } from "node:net";

/** An HTTP server on 127.0.0.1. */
export interface LoopbackServer {
  /** Its origin, such as `http://127.0.0.1:49152`. */
  url: string;
  /** Stops it and drops its connections. */
  close(): Promise<void>;
}

/** Serves a `fetch` handler on a free loopback port. A handler that throws drops the connection. */
export async function serveOnLoopback(
  handler: (request: Request) => Response | Promise<Response>,
): Promise<LoopbackServer> {
  const [{ createServer }, { buffer }] = await Promise.all([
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
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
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
