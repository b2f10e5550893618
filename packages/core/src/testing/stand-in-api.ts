import { assertOption } from "../options/values";
import { type ListenOptions, type LoopbackServer, serveOnLoopback } from "./serve";

/** Runs before a simulator answers an API request. A `Response` replaces the answer; a throw cuts the connection. */
export type Interceptor = (request: Request) => unknown;

/** A simulator's API side. */
export interface StandInApi {
  /** Answers an API request with no socket. Pass it as a client's `fetch`. */
  fetch(url: string | URL | Request, init?: RequestInit): Promise<Response>;
  /** Serves the API on loopback, and gives the `baseUrl` for a client. */
  listen(options?: ListenOptions): Promise<string>;
  /** Stops serving. */
  close(): Promise<void>;
  /** Sets or removes the interceptor, to inject faults or to edit data between pages. */
  intercept(interceptor: Interceptor | undefined): void;
  /** The number of API requests so far. */
  requestCount(): number;
}

/** Builds the API side of a simulator from its request handler, which serves paths below `basePath`. */
export function createStandInApi(
  basePath: string,
  answer: (request: Request) => Response | Promise<Response>,
): StandInApi {
  let interceptor: Interceptor | undefined;
  let server: Promise<LoopbackServer> | undefined;
  let requests = 0;

  async function handle(request: Request): Promise<Response> {
    requests++;
    const replacement = await interceptor?.(request.clone());
    return replacement instanceof Response ? replacement : answer(request);
  }

  return {
    async fetch(url, init) {
      init?.signal?.throwIfAborted();
      return handle(new Request(url, { ...init, signal: null }));
    },
    async listen(options) {
      server ??= serveOnLoopback(handle, options).catch((error: unknown) => {
        server = undefined;
        throw error;
      });
      const { url } = await server;
      assertOption(
        !options?.port || url.endsWith(`:${options.port}`),
        "The simulator already listens on another port. Call `close` first.",
      );
      return url + basePath;
    },
    async close() {
      const closing = server;
      server = undefined;
      await (await closing)?.close();
    },
    intercept(next) {
      interceptor = next;
    },
    requestCount: () => requests,
  };
}
