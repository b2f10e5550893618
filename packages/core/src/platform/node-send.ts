import type { Dispatcher } from "undici";
import { errorLabel, HooksError } from "../errors/hooks-error";
import { sendWithFetch } from "../http/fetch";
import { isLoopback, proxyAddress, proxyVariable } from "./node-proxy";
import type { Send } from "./platform";

/** undici's own decoder prints an experimental warning, and does not work on the dispatcher of Node 20. */
async function decode(
  body: Uint8Array,
  contentEncoding: string | undefined,
): Promise<Uint8Array | undefined> {
  if (contentEncoding === undefined || body.length === 0) return body;
  const { brotliDecompressSync, unzipSync } = await import("node:zlib");
  const codings = contentEncoding.toLowerCase().match(/gzip|deflate|br/g) ?? [];
  try {
    return codings.reduceRight(
      (bytes, coding) => (coding === "br" ? brotliDecompressSync(bytes) : unzipSync(bytes)),
      body,
    );
  } catch {
    return undefined;
  }
}

function sendWithUndici({ ProxyAgent, request }: typeof import("undici")): Send {
  const proxies = new Map<string, Dispatcher>();

  function proxyAt(address: string): Dispatcher {
    const proxy = proxies.get(address) ?? new ProxyAgent(address);
    proxies.set(address, proxy);
    return proxy;
  }

  return async (url, options) => {
    const variable = proxyVariable(url);
    const answer = await request(url, {
      ...options,
      headers: isLoopback(url) ? options.headers : { ...options.headers, "accept-encoding": "gzip" },
      ...(variable && { dispatcher: proxyAt(proxyAddress(variable)) }),
    });
    // Repeated lines are joined, as `fetch` joins them.
    const header = (name: string): string | undefined => answer.headers[name]?.toString();
    const body = await decode(await answer.body.bytes(), header("content-encoding"));
    return { status: answer.statusCode, header, body };
  };
}

/**
 * undici is CommonJS, and cannot load from an ES module bundle that has no `require`. Node's `fetch` is
 * slower, and does everything but read the proxy variables.
 */
function sendWithoutUndici(loadError: unknown): Send {
  const send = sendWithFetch((url, init) => fetch(url, init));
  return async (url, options) => {
    const variable = proxyVariable(url);
    if (variable === undefined) return send(url, options);
    throw new HooksError(
      "invalid_option",
      `The proxy in ${variable} needs the package undici, which could not load (${errorLabel(loadError)}). ` +
        "If the application is bundled, leave undici out of the bundle, or define `require` with `createRequire` in a banner.",
    );
  };
}

// Importing undici takes longer than everything else together, so verifying never does.
let sender: Promise<Send> | undefined;

export const send: Send = async (url, request) => {
  sender ??= import("undici").then(sendWithUndici, sendWithoutUndici);
  return (await sender)(url, request);
};
