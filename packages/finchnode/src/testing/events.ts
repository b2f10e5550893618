import type { WebhookEvent } from "@hooks/core";
import { assertOption, isObject, nonBlank } from "@hooks/core/provider";
import { hmacHex, type SignedDelivery } from "@hooks/core/testing";
import { type FinchnodeKnownEvent, finchnodeEventSchemas } from "../events";

/** The fields of a built event that can be set. */
export interface EventOverrides<Data> {
  /** Default: a new unique id. */
  id?: string;
  /** Default: now. */
  createdAt?: string;
  /** Merged over the default, which has only a fixed `subject`. */
  data?: Partial<Data>;
}

/** How to sign. */
export interface SignOptions {
  /** The signing secret. */
  secret: string;
  /** The clock for the signed time. Default: `Date.now`. */
  now?: () => number;
}

/** Builds an event of the given type. */
export function finchnodeEvent<Type extends FinchnodeKnownEvent["type"]>(
  type: Type,
  overrides: EventOverrides<Extract<FinchnodeKnownEvent, { type: Type }>["data"]> = {},
): Extract<FinchnodeKnownEvent, { type: Type }> {
  assertOption(
    Object.hasOwn(finchnodeEventSchemas, type),
    `\`type\` must be one of ${Object.keys(finchnodeEventSchemas).join(", ")}.`,
  );
  return {
    id: overrides.id ?? `evt_${crypto.randomUUID().replaceAll("-", "")}`,
    object: "event",
    type,
    createdAt: overrides.createdAt ?? new Date().toISOString(),
    data: { subject: "u_0000000000000001", ...overrides.data },
  } as Extract<FinchnodeKnownEvent, { type: Type }>;
}

function idIn(body: string): unknown {
  try {
    return JSON.parse(body).id;
  } catch {
    return undefined;
  }
}

/** Signs an event, or any text exactly as given, in the way that FinchNode does. */
export async function signFinchnode<Event extends WebhookEvent>(
  event: Event | string,
  options: SignOptions,
): Promise<SignedDelivery> {
  assertOption(typeof event === "string" || isObject(event), "`signFinchnode` takes an event or a text.");
  const secret = nonBlank("secret", options?.secret).trim();
  const body = typeof event === "string" ? event : JSON.stringify(event);
  const time = Math.floor((options.now ?? Date.now)() / 1000);
  const headers: Record<string, string> = {
    "content-type": "application/json",
    "finchnode-signature": `t=${time},v1=${await hmacHex(secret, `${time}.${body}`)}`,
  };
  const id = idIn(body);
  // An id that no header could carry is left to the body alone.
  if (typeof id === "string" && /^[!-~]+$/.test(id)) headers["finchnode-event-id"] = id;
  return { body, headers };
}
