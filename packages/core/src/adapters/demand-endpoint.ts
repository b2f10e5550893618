import { demand } from "../options";
import type { Endpoint } from "../receive/endpoint";

export function demandEndpoint(endpoint: Endpoint): void {
  demand(
    typeof endpoint?.handle === "function",
    "An adapter takes the receiver or inbox itself, not its `fetch`.",
  );
}
