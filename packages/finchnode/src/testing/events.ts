import type { WebhookEvent } from "@hooks/core";
import { assertOption, isObject, nonBlank, refuseUnknownOptions } from "@hooks/core/provider";
import { hmacHex, type SignedDelivery } from "@hooks/core/testing";
import { type FinchnodeKnownEvent, finchnodeEventSchemas } from "../events";
import { CATEGORIES } from "./wire";

/** The fields of a built event that can be set. */
export interface EventOverrides<Data> {
  /** Default: a new unique id. */
  id?: string;
  /** Default: now. */
  createdAt?: string;
  /** Merged over the default, a simulator's first consent. With a `subject` of your own, its receipt and session are left out. */
  data?: Partial<Data>;
}

/** How to sign. */
export interface SignOptions {
  /** The signing secret. */
  secret: string;
  /** The clock for the signed time. Default: `Date.now`. */
  now?: () => number;
}

/** The ids of a simulator's first consent. They go together, so an event about another subject gets none of them. */
const FIRST_GRANT = {
  subject: "u_0000000000000001",
  receiptId: "rcpt_000000000002",
  sessionId: "cs_00000000000000000001",
};

function sampleData(type: FinchnodeKnownEvent["type"], grant: Partial<typeof FIRST_GRANT>): object {
  const { subject, receiptId } = grant;
  switch (type) {
    case "consent.granted":
      return { ...grant, externalId: "user-1", categories: [...CATEGORIES], missingCategories: [] };
    case "consent.revoked":
    case "consent.expired":
    case "deletion.requested":
      return receiptId === undefined ? { subject } : { subject, receiptId };
    default:
      return { subject };
  }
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
  refuseUnknownOptions("finchnodeEvent", overrides, { id: true, createdAt: true, data: true });
  const { subject }: { subject?: string | null } = overrides.data ?? {};
  const grant = subject === undefined ? FIRST_GRANT : {};
  return {
    id: overrides.id ?? `evt_${crypto.randomUUID().replaceAll("-", "")}`,
    object: "event",
    type,
    createdAt: overrides.createdAt ?? new Date().toISOString(),
    data: { ...sampleData(type, grant), ...overrides.data },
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
  refuseUnknownOptions("signFinchnode", options, { secret: true, now: true });
  const secret = nonBlank("secret", options.secret).trim();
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
