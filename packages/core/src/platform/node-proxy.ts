import { HooksError } from "../errors/hooks-error";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;
const HTTP_VARIABLES = ["http_proxy", "HTTP_PROXY"];
const HTTPS_VARIABLES = ["https_proxy", "HTTPS_PROXY", ...HTTP_VARIABLES];

/** Where `setGlobalDispatcher` keeps its argument, in Node's own undici and in the package. */
const GLOBAL_DISPATCHER = Symbol.for("undici.globalDispatcher.1");

export function isLoopback(url: URL): boolean {
  return LOOPBACK.test(url.hostname);
}

/** Whether `NO_PROXY` has `*`, or the URL's host or a domain above it, with its port or with none. */
function isExempt({ hostname, port, protocol }: URL): boolean {
  const entries = (process.env.no_proxy ?? process.env.NO_PROXY ?? "").toLowerCase().match(/[^,\s]+/g) ?? [];
  const withPort = `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
  const withoutBrackets = hostname.replace(/[[\]]/g, "");
  return entries.some((entry) => {
    const domain = entry.replace(/^\*?\./, "");
    return (
      entry === "*" || [hostname, withPort, withoutBrackets].some((name) => `.${name}`.endsWith(`.${domain}`))
    );
  });
}

/** The environment variable that names the proxy for a URL. With none, the request goes to the global dispatcher. */
export function proxyVariable(url: URL): string | undefined {
  // A proxy cannot reach this machine's loopback.
  if (isLoopback(url)) return undefined;
  if (isExempt(url)) return undefined;
  // The application has chosen the route itself, or that nothing be sent.
  if (/Proxy|Mock/.test(Reflect.get(globalThis, GLOBAL_DISPATCHER)?.constructor.name)) return undefined;
  const names = url.protocol === "https:" ? HTTPS_VARIABLES : HTTP_VARIABLES;
  return names.find((name) => process.env[name]?.trim());
}

/** The address in a proxy variable. No message repeats it, because it may hold a password. */
export function proxyAddress(variable: string): string {
  const value = process.env[variable]?.trim() ?? "";
  // curl and npm take `host:3128` for an HTTP proxy, so that is how people write it.
  const address = value.includes("://") ? value : `http://${value}`;
  if (/^(https?|socks5?):/i.test(address) && URL.canParse(address)) return address;
  const message = `${variable} is not a proxy's address. Set it to one such as http://proxy.example:3128.`;
  throw new HooksError("invalid_option", message);
}
