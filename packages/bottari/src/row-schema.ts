import * as z from "zod";
import type { BottariProperty, BottariPropertyValues, BottariRow } from "./rows";

// Building a schema costs import time, so these wait for their first use.

function userSchema(): z.ZodType<BottariPropertyValues["created_by"]> {
  return z.looseObject({ object: z.string().optional(), id: z.string(), name: z.string().nullish() });
}

function fileSchema(): z.ZodType<BottariPropertyValues["files"][number]> {
  return z.looseObject({
    name: z.string().optional(),
    type: z.string(),
    file: z.looseObject({ url: z.string(), expiry_time: z.string() }).optional(),
    external: z.looseObject({ url: z.string() }).optional(),
  });
}

function valueSchemas(): { [Type in keyof BottariPropertyValues]: z.ZodType<BottariPropertyValues[Type]> } {
  const text = z.string();
  const user = userSchema();
  const richText = z.array(
    z.looseObject({ plain_text: text, href: text.nullish(), annotations: z.looseObject({}).optional() }),
  );
  const option = z.looseObject({ id: text.optional(), name: text, color: text.optional() });
  const date = z.looseObject({ start: text, end: text.nullish(), time_zone: text.nullish() });
  const computed = z.looseObject({
    type: text,
    string: text.nullish(),
    number: z.number().nullish(),
    boolean: z.boolean().nullish(),
    date: date.nullish(),
    array: z.array(propertySchema).optional(),
  });
  return {
    title: richText,
    rich_text: richText,
    number: z.number().nullable(),
    checkbox: z.boolean(),
    url: text.nullable(),
    email: text.nullable(),
    phone_number: text.nullable(),
    select: option.nullable(),
    status: option.nullable(),
    multi_select: z.array(option),
    date: date.nullable(),
    people: z.array(user),
    created_by: user,
    last_edited_by: user,
    created_time: text,
    last_edited_time: text,
    relation: z.array(z.looseObject({ id: text })),
    files: z.array(fileSchema()),
    formula: computed,
    rollup: computed,
    unique_id: z.looseObject({ prefix: text.nullable(), number: z.number().nullable() }),
    place: z
      .looseObject({ lat: z.number(), lon: z.number(), name: text.nullish(), address: text.nullish() })
      .nullable(),
    verification: z
      .looseObject({ state: text, verified_by: user.nullish(), date: date.nullish() })
      .nullable(),
    button: z.looseObject({}),
  };
}

let knownValues: Map<string, z.ZodType> | undefined;

function valueSchemaOf(type: string): z.ZodType | undefined {
  knownValues ??= new Map<string, z.ZodType>(Object.entries(valueSchemas()));
  return knownValues.get(type);
}

export function isKnownCellType(type: string): boolean {
  return valueSchemaOf(type) !== undefined;
}

/** A cell. One of a known type must hold that type's value; one of a new type is kept as it is. */
export const propertySchema: z.ZodType<BottariProperty> = z.lazy(() => {
  return z
    .looseObject({ id: z.string().optional(), type: z.string(), has_more: z.boolean().optional() })
    .superRefine((cell, context) => {
      for (const { message, path } of valueSchemaOf(cell.type)?.safeParse(cell[cell.type]).error?.issues ??
        []) {
        context.addIssue({ code: "custom", message, path: [cell.type, ...path] });
      }
    }) as z.ZodType as z.ZodType<BottariProperty>;
});

/** The zod schema of a row, its cells included. It keeps unknown fields and cell types, and transforms nothing. */
export const bottariRowSchema: z.ZodType<BottariRow> = z.lazy(() => {
  const optionalText = z.string().optional();
  return z.looseObject({
    id: z.string(),
    last_edited_time: z.string(),
    properties: z.record(z.string(), propertySchema),
    object: optionalText,
    created_time: optionalText,
    created_by: userSchema().optional(),
    last_edited_by: userSchema().optional(),
    in_trash: z.boolean().optional(),
    parent: z
      .looseObject({ type: optionalText, data_source_id: optionalText, database_id: optionalText })
      .optional(),
    url: optionalText,
    icon: z.looseObject({}).nullish(),
    cover: fileSchema().nullish(),
  });
});
