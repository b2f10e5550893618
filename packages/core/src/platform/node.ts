import { createHmac, createSecretKey, hash } from "node:crypto";
import type { Platform, Send } from "./platform";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

async function loadUndici(): Promise<Send> {
  const [{ Agent, EnvHttpProxyAgent, request }, { gunzipSync }] = await Promise.all([
    import("undici"),
    import("node:zlib"),
  ]);
  const direct = new Agent();
  const proxied = new EnvHttpProxyAgent();
  return async (url, options) => {
    // A proxy cannot reach this machine's loopback, and compression gains nothing there.
    const answer = await request(
      url,
      LOOPBACK.test(url.hostname)
        ? { ...options, dispatcher: direct }
        : { ...options, dispatcher: proxied, headers: { ...options.headers, "accept-encoding": "gzip" } },
    );
    const body = await answer.body.bytes();
    return {
      status: answer.statusCode,
      header: (name) => [answer.headers[name]].flat()[0],
      body: answer.headers["content-encoding"] === "gzip" ? gunzipSync(body) : body,
    };
  };
}

// Importing undici takes longer than everything else together, so verifying never does.
let sender: Promise<Send> | undefined;

export const platform: Platform = {
  hmac(key) {
    const prepared = createSecretKey(key);
    return (prefix, body, encoding) => {
      const hmac = createHmac("sha256", prepared);
      if (prefix !== "") hmac.update(prefix);
      return hmac.update(body).digest(encoding);
    };
  },
  digest: (text) => hash("sha256", text, "base64"),
  async send(url, request) {
    sender ??= loadUndici();
    return (await sender)(url, request);
  },
};
