import { assertOption } from "../options/values";
import type { Endpoint } from "../receive/endpoint";

export function assertEndpoint(endpoint: Endpoint): void {
  assertOption(
    typeof endpoint?.handle === "function",
    "An adapter takes the receiver or inbox itself, not its `fetch`.",
  );
}
