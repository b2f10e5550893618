import { createHmac, createSecretKey, hash } from "node:crypto";
import { proxyVariable } from "./node-proxy";
import { send } from "./node-send";
import type { Platform } from "./platform";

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
  send,
  proxyVariable,
};
