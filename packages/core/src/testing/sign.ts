import { platform } from "#platform";
import { toBytes } from "../encoding/json";

/** A request body with the headers that sign it. Pass it to `verify`, or spread it into a `Request`. */
export interface SignedDelivery {
  /** The exact text that was signed. */
  body: string;
  /** The provider's headers. */
  headers: Record<string, string>;
}

/** The hex HMAC-SHA256 of a text, keyed with the UTF-8 of the secret. */
export async function hmacHex(secret: string, text: string): Promise<string> {
  return platform.hmac(toBytes(secret))("", text, "hex");
}
