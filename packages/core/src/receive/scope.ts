import { errorLabel, HooksError } from "../errors/hooks-error";
import { headerEntries, readHeader } from "../verify/headers";
import type { Incoming } from "./incoming";

/**
 * Reads the tenant from a request, before it is verified. Returning nothing refuses the delivery.
 * Pair it with a `secret` function that gives each tenant its own secret.
 */
export type ScopeFunction = (request: {
  /** The request's URL. */
  url: URL;
  /** The request's headers. */
  headers: Headers;
}) => string | null | undefined | Promise<string | null | undefined>;

export async function readScope(scope: ScopeFunction, { url, headers }: Incoming): Promise<string> {
  let tenant: unknown;
  try {
    tenant = await scope({
      url: new URL(url.startsWith("/") ? `http://${readHeader(headers, "host") ?? "localhost"}${url}` : url),
      get headers() {
        // HTTP/2 pseudo-headers such as `:path` are not legal in `Headers`.
        const entries = headerEntries(headers).filter(
          ([name, value]) => value !== undefined && name[0] !== ":",
        );
        return new Headers(entries.map(([name, value]) => [name, String(value)]));
      },
    });
  } catch (error) {
    const message = `The \`scope\` function could not read this request (${errorLabel(error)}). Have it return nothing instead.`;
    throw new HooksError("scope_missing", message, { status: 503 });
  }
  if (typeof tenant === "string" && tenant !== "") return tenant;
  const message =
    "The `scope` function gave no tenant, as a string, for this request. Check the URL given to the provider.";
  throw new HooksError("scope_missing", message, { status: 400 });
}
