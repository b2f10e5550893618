import type { UnrecognizedEvent } from "@hooks/core";
import * as z from "zod";

/** Points at a page, block, user or other object. */
export interface BottariReference {
  /** Its id. */
  id: string;
  /** What it is. New kinds may appear. */
  type?:
    | "page"
    | "block"
    | "database"
    | "data_source"
    | "comment"
    | "space"
    | "person"
    | "bot"
    | (string & {});
}

/** What contains the object that an event is about. */
export interface BottariParent extends BottariReference {
  /** For a row, the data source that it is in. */
  data_source_id?: string;
}

/** The `data` of an event that only says where its object is. */
export interface BottariParentData {
  /** What contains the object now. */
  parent: BottariParent;
}

/** The `data` of a `content_updated` event. */
export interface BottariContentData extends BottariParentData {
  /** The blocks that changed. */
  updated_blocks: BottariReference[];
}

/** The `data` of `page.properties_updated`. */
export interface BottariPropertiesData extends BottariParentData {
  /** The ids of the properties that changed. */
  updated_properties: string[];
}

/** One change to a schema. */
export interface BottariSchemaChange {
  /** The property's id. */
  id: string;
  /** Its name. */
  name?: string | null;
  /** What happened to it. New values may appear. */
  action: "created" | "updated" | "deleted" | (string & {});
}

/** The `data` of a `schema_updated` event. */
export interface BottariSchemaData extends BottariParentData {
  /** The properties that changed. */
  updated_properties?: BottariSchemaChange[];
}

/** The `data` of a `comment.*` event. */
export interface BottariCommentData extends BottariParentData {
  /** The page that the comment is on. */
  page_id: string;
}

/** Each event type, with its `data`. Only the `comment.*` family is documented; the rest is assumed. */
export interface BottariEventData {
  /** A page or row was created. */
  "page.created": BottariParentData;
  /** It was moved to the trash. */
  "page.deleted": BottariParentData;
  /** It was restored from the trash. */
  "page.undeleted": BottariParentData;
  /** It was moved. `parent` is where it went. */
  "page.moved": BottariParentData;
  /** It was locked against editing. */
  "page.locked": BottariParentData;
  /** It was unlocked. */
  "page.unlocked": BottariParentData;
  /** Its blocks changed. */
  "page.content_updated": BottariContentData;
  /** Its properties changed. */
  "page.properties_updated": BottariPropertiesData;
  /** A database was created. */
  "database.created": BottariParentData;
  /** It was moved to the trash. */
  "database.deleted": BottariParentData;
  /** It was restored from the trash. */
  "database.undeleted": BottariParentData;
  /** It was moved. */
  "database.moved": BottariParentData;
  /** Its content changed. */
  "database.content_updated": BottariContentData;
  /** Its property definitions changed. */
  "database.schema_updated": BottariSchemaData;
  /** A data source was created. */
  "data_source.created": BottariParentData;
  /** It was moved to the trash. */
  "data_source.deleted": BottariParentData;
  /** It was restored from the trash. */
  "data_source.undeleted": BottariParentData;
  /** It was moved. */
  "data_source.moved": BottariParentData;
  /** Its content changed. */
  "data_source.content_updated": BottariContentData;
  /** Its property definitions changed. */
  "data_source.schema_updated": BottariSchemaData;
  /** A comment was written. */
  "comment.created": BottariCommentData;
  /** It was edited. */
  "comment.updated": BottariCommentData;
  /** It was deleted. */
  "comment.deleted": BottariCommentData;
}

/** The name of a known event type. */
export type BottariEventType = keyof BottariEventData;

/** An event of one type. It carries ids, not content. Fields that are not listed here are kept. */
export interface BottariEventOf<Type extends BottariEventType> {
  /** Stays the same across retries. */
  id: string;
  /** What happened. */
  type: Type;
  /** Counts from 1, and goes up with each retry. */
  attempt_number?: number;
  /** What it happened to. */
  entity: BottariReference;
  /** The details, which depend on `type`. */
  data: BottariEventData[Type];
  /** When it happened, in ISO 8601. Events do not arrive in this order. */
  timestamp?: string;
  /** The workspace. */
  workspace_id?: string;
  /** The workspace's name. */
  workspace_name?: string;
  /** The subscription that sent it. */
  subscription_id?: string;
  /** The integration that owns the subscription. */
  integration_id?: string;
  /** Who made the change. There are several when quick changes were merged. */
  authors?: BottariReference[];
  /** Who can see the object. */
  accessible_by?: BottariReference[];
  /** The API version that shaped the event. */
  api_version?: string;
  /** Added by this package: optional fields whose values did not fit their types, by dotted path. */
  unreadable?: Record<string, unknown>;
}

/** An event of any known type. */
export type BottariKnownEvent = { [Type in BottariEventType]: BottariEventOf<Type> }[BottariEventType];

/** Whatever `verify` can give. It narrows on `type`. */
export type BottariEvent = BottariKnownEvent | UnrecognizedEvent;

const text = z.string();
const optionalText = text.optional();
const reference = z.looseObject({ id: text, type: optionalText });
const references = z.array(reference);
const parent = z.looseObject({ id: text, type: optionalText, data_source_id: optionalText });
const schemaChange = z.looseObject({ id: text, name: text.nullish(), action: text });

const parentData = z.looseObject({ parent });
const contentData = z.looseObject({ parent, updated_blocks: references });
const propertiesData = z.looseObject({ parent, updated_properties: z.array(text) });
const schemaData = z.looseObject({ parent, updated_properties: z.array(schemaChange).optional() });
const commentData = z.looseObject({ parent, page_id: text });

const envelope = {
  id: text,
  attempt_number: z.number().optional(),
  entity: reference,
  timestamp: optionalText,
  workspace_id: optionalText,
  workspace_name: optionalText,
  subscription_id: optionalText,
  integration_id: optionalText,
  authors: references.optional(),
  accessible_by: references.optional(),
  api_version: optionalText,
  unreadable: z.looseObject({}).optional(),
};

const dataSchemas: { [Type in BottariEventType]: z.ZodType<BottariEventData[Type]> } = {
  "page.created": parentData,
  "page.deleted": parentData,
  "page.undeleted": parentData,
  "page.moved": parentData,
  "page.locked": parentData,
  "page.unlocked": parentData,
  "page.content_updated": contentData,
  "page.properties_updated": propertiesData,
  "database.created": parentData,
  "database.deleted": parentData,
  "database.undeleted": parentData,
  "database.moved": parentData,
  "database.content_updated": contentData,
  "database.schema_updated": schemaData,
  "data_source.created": parentData,
  "data_source.deleted": parentData,
  "data_source.undeleted": parentData,
  "data_source.moved": parentData,
  "data_source.content_updated": contentData,
  "data_source.schema_updated": schemaData,
  "comment.created": commentData,
  "comment.updated": commentData,
  "comment.deleted": commentData,
};

/** A zod schema for each event type. */
export type BottariEventSchemas = { readonly [Type in BottariEventType]: z.ZodType<BottariEventOf<Type>> };

/** The zod schema of each event type. They keep unknown fields and transform nothing. */
export const bottariEventSchemas: BottariEventSchemas = Object.freeze(
  Object.fromEntries(
    Object.entries(dataSchemas).map(([type, data]): [string, z.ZodType] => [
      type,
      z.looseObject({ ...envelope, type: z.literal(type), data }),
    ]),
  ),
) as BottariEventSchemas;

/** The zod schema of an event of any known type. */
export const bottariEventSchema: z.ZodType<BottariKnownEvent> = z.discriminatedUnion(
  "type",
  Object.values(bottariEventSchemas) as unknown as [z.ZodObject],
) as z.ZodType as z.ZodType<BottariKnownEvent>;
