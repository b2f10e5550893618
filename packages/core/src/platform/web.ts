import { toBytes } from "../encoding/json";
import { sendWithFetch } from "../http/fetch";
import type { Platform } from "./platform";

function encode(digest: ArrayBuffer, encoding: "hex" | "base64"): string {
  const bytes = [...new Uint8Array(digest)];
  if (encoding === "base64") return btoa(String.fromCharCode(...bytes));
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const platform: Platform = {
  hmac(key) {
    const algorithm = { name: "HMAC", hash: "SHA-256" };
    let prepared: Awaited<ReturnType<typeof crypto.subtle.importKey>> | undefined;
    return async (prefix, body, encoding) => {
      // The key is kept, not its promise: on workerd a promise belongs to the request that made it.
      prepared ??= await crypto.subtle.importKey("raw", key, algorithm, false, ["sign"]);
      const [head, tail] = [toBytes(prefix), toBytes(body)];
      const signed = new Uint8Array(head.length + tail.length);
      signed.set(head);
      signed.set(tail, head.length);
      return encode(await crypto.subtle.sign("HMAC", prepared, signed), encoding);
    };
  },
  digest: async (text) => encode(await crypto.subtle.digest("SHA-256", toBytes(text)), "base64"),
  send: sendWithFetch((url, init) => fetch(url, init)),
};
