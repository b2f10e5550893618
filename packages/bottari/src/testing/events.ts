import { assertOption, nonBlank, refuseUnknownOptions } from "@hooks/core/provider";
import { hmacHex, type SignedDelivery } from "@hooks/core/testing";
import {
  type BottariEventData,
  type BottariEventOf,
  type BottariEventType,
  type BottariParent,
  bottariEventSchemas,
} from "../events";
import { assumedSignature } from "../webhooks";

export const DEFAULT_DATA_SOURCE_ID = "exampleDb001";
export const DEFAULT_WORKSPACE_ID = "workspace-1";
export const DATABASE_ID = "database-1";

/** Fields that replace a built event's own. `data` is merged one level deep. */
export type BottariEventOverrides<Type extends BottariEventType> = Partial<
  Omit<BottariEventOf<Type>, "type" | "data">
> & {
  /** Fields that replace those of the event's `data`. */
  data?: Partial<BottariEventData[Type]>;
};

function sampleParent(family: string | undefined): BottariParent {
  if (family === "page") return { id: DATABASE_ID, type: "database", data_source_id: DEFAULT_DATA_SOURCE_ID };
  if (family === "data_source") return { id: DATABASE_ID, type: "database" };
  return { id: "page-1", type: "page" };
}

function sampleData(family: string | undefined, action: string | undefined): object {
  const parent = sampleParent(family);
  if (family === "comment") return { parent, page_id: parent.id };
  if (action === "content_updated") return { parent, updated_blocks: [{ id: "block-1", type: "block" }] };
  if (action === "properties_updated") return { parent, updated_properties: ["title"] };
  if (action !== "schema_updated") return { parent };
  return { parent, updated_properties: [{ id: "title", name: "Name", action: "updated" }] };
}

/**
 * Builds a valid event with an id of its own. Unless overridden, it concerns a simulator's default data source.
 *
 * @example
 * ```ts
 * import { bottariEvent } from "@hooks/bottari/testing";
 *
 * const event = bottariEvent("comment.created", { data: { page_id: "row-1" } });
 * ```
 */
export function bottariEvent<Type extends BottariEventType>(
  type: Type,
  overrides: NoInfer<BottariEventOverrides<Type>> = {},
): BottariEventOf<Type> {
  assertOption(
    Object.hasOwn(bottariEventSchemas, type),
    "`type` must be a Bottari event type, such as page.created.",
  );
  const [family, action] = type.split(".");
  return {
    id: crypto.randomUUID(),
    type,
    timestamp: new Date().toISOString(),
    attempt_number: 1,
    workspace_id: DEFAULT_WORKSPACE_ID,
    subscription_id: "subscription-1",
    integration_id: "integration-1",
    authors: [{ id: "user-1", type: "person" }],
    entity: { id: family === "data_source" ? DEFAULT_DATA_SOURCE_ID : `${family}-1`, type: family },
    ...overrides,
    data: { ...sampleData(family, action), ...overrides.data } as BottariEventData[Type],
  };
}

/**
 * Signs an event, or a body's exact text, by the assumed scheme.
 *
 * @example
 * ```ts
 * import { bottariEvent, signBottari } from "@hooks/bottari/testing";
 *
 * const delivery = await signBottari(bottariEvent("page.created"), { secret: "test-secret" });
 * const request = new Request("http://localhost/", { method: "POST", ...delivery });
 * ```
 */
export async function signBottari(
  event: object | string,
  options: { secret: string },
): Promise<SignedDelivery> {
  refuseUnknownOptions("signBottari", options, { secret: true });
  const body = typeof event === "string" ? event : JSON.stringify(event);
  const digest = await hmacHex(nonBlank("secret", options.secret).trim(), body);
  const { header, prefix } = assumedSignature;
  return { body, headers: { "Content-Type": "application/json", [header]: prefix + digest } };
}
