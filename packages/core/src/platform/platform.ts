/** Signs `prefix` followed by `body` with HMAC-SHA256. */
export type Hmac = (
  prefix: string,
  body: string | Uint8Array,
  encoding: "hex" | "base64",
) => string | Promise<string>;

export interface HttpRequest {
  method: "GET" | "POST";
  headers: Record<string, string>;
  body: string | undefined;
  signal: AbortSignal;
}

export interface HttpAnswer {
  status: number;
  /** Takes a lower-case name. */
  header(name: string): string | undefined;
  /** `undefined` if it cannot be decoded as its `Content-Encoding` says. */
  body: Uint8Array | undefined;
}

/** Sends one request and follows no redirect. */
export type Send = (url: URL, request: HttpRequest) => Promise<HttpAnswer>;

/** What differs between Node and the other runtimes. `#platform` resolves to one of the two. */
export interface Platform {
  hmac(key: Uint8Array): Hmac;
  /** A SHA-256 in base64. */
  digest(text: string): string | Promise<string>;
  send: Send;
  /** The environment variable whose proxy `send` uses for a URL, to name when it fails. */
  proxyVariable?(url: URL): string | undefined;
}
