import type { TokenSource } from "@hooks/core";
import type { Api, Identity } from "@hooks/core/provider";

export function environmentOf(key: string): string {
  return key.trim().startsWith("ck_live_") ? "production" : "sandbox";
}

/** What saved state belongs to. Only the key's environment goes in, so a rotated key keeps it. */
export function identityOf(api: Api, apiKey: TokenSource): Identity {
  const feed =
    typeof apiKey === "string" ? environmentOf(apiKey) : async () => environmentOf(await api.token());
  return { provider: "finchnode", address: api.baseUrl, feed };
}
