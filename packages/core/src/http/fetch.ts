import type { Send } from "../platform/platform";

/** The part of `fetch` that a client uses. */
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** The codes of Node's zlib and Brotli decoders. Any other failure to read a body is the network's. */
const DECODER_CODE = /^(Z_|ERR__ERROR_)/;

async function bodyOf(response: Response): Promise<Uint8Array | undefined> {
  try {
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    if (DECODER_CODE.test(Object(error).cause?.code)) return undefined;
    throw error;
  }
}

export function sendWithFetch(fetch: Fetch): Send {
  return async (url, request) => {
    const response = await fetch(url.href, { ...request, redirect: "manual" });
    return {
      status: response.status,
      header: (name) => response.headers.get(name) ?? undefined,
      body: await bodyOf(response),
    };
  };
}
