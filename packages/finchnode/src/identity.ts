import type { Api } from "@hooks/core/provider";

/** What saved positions belong to. Only the key's environment goes in, so a rotated key keeps them. */
export async function identityOf(api: Api): Promise<string[]> {
  const environment = (await api.token()).startsWith("ck_live_") ? "production" : "sandbox";
  return ["finchnode", api.baseUrl, environment];
}
