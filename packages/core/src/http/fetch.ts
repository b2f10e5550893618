import type { Send } from "../platform/platform";

/** The part of `fetch` that a client uses. */
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

export function sendWithFetch(fetch: Fetch): Send {
  return async (url, request) => {
    const response = await fetch(url.href, { ...request, redirect: "manual" });
    return {
      status: response.status,
      header: (name) => response.headers.get(name) ?? undefined,
      body: new Uint8Array(await response.arrayBuffer()),
    };
  };
}
