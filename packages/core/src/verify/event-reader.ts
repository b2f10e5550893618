import { isObject } from "../encoding/json";

/** The part of a zod schema that {@link eventReader} uses. */
export interface EventSchema {
  /** Reports where a value departs from the schema. */
  safeParse(value: unknown): { error?: { issues: readonly { path: readonly PropertyKey[] }[] } | undefined };
}

type Json = Record<string, unknown>;

function valueAt(root: Json, path: readonly string[]): unknown {
  return path.reduce<unknown>((value, key) => (isObject(value) ? value[key] : undefined), root);
}

function without(root: Json, [key, ...rest]: readonly string[]): Json {
  const { [key as string]: value, ...others } = root;
  return rest.length === 0 ? others : { ...others, [key as string]: without(value as Json, rest) };
}

/** Moves odd optional values to `unreadable`, so that the types hold and nothing is lost. */
function setOddValuesAside(schema: EventSchema, payload: Json): Json | undefined {
  const unreadable: Json = {};
  let event = payload;
  for (;;) {
    const issue = schema.safeParse(event).error?.issues[0];
    if (issue === undefined) return { ...event, unreadable };
    // A list goes as a whole, and a missing field takes the object that needs it.
    const listAt = issue.path.findIndex((key) => typeof key !== "string");
    const path = issue.path.slice(0, listAt < 0 ? undefined : listAt) as string[];
    while (path.length > 0 && valueAt(event, path) === undefined) path.pop();
    if (path.length === 0) return undefined;
    unreadable[path.join(".")] = valueAt(payload, path);
    event = without(event, path);
  }
}

/**
 * Makes a `recognize` function from one zod schema per event type. A valid payload is returned as it
 * is, unknown fields and all, so the schemas must not transform. An odd value in an optional field
 * moves to the event's `unreadable`, keyed by its dotted path.
 *
 * @param schemas - The schema of each event type.
 * @param zod - zod's `compile` and `validate`, passed in so that core depends on no version of zod.
 */
export function eventReader<Event, Schema extends EventSchema>(
  schemas: Readonly<Record<string, Schema>>,
  zod: { compile(schema: Schema): Schema; validate(schema: Schema, value: unknown): boolean },
): (payload: Record<string, unknown>) => Event | undefined {
  const compiled = new Map<unknown, Schema>();
  return (payload) => {
    const { type } = payload;
    let schema = compiled.get(type);
    if (schema === undefined) {
      if (typeof type !== "string" || !Object.hasOwn(schemas, type)) return undefined;
      schema = zod.compile(schemas[type] as Schema);
      compiled.set(type, schema);
    }
    return (zod.validate(schema, payload) ? payload : setOddValuesAside(schema, payload)) as
      | Event
      | undefined;
  };
}
