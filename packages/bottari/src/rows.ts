/** One run of formatted text. */
export interface BottariRichText {
  /** The text with no formatting. */
  plain_text: string;
  /** Where it links to. */
  href?: string | null;
  /** Bold, colour and so on. */
  annotations?: Record<string, unknown>;
}

/** A choice in a select, multi-select or status property. */
export interface BottariOption {
  /** Its id. */
  id?: string;
  /** Its label. */
  name: string;
  /** Its colour's name. */
  color?: string;
}

/** A date, a time, or a range of either. */
export interface BottariDate {
  /** In ISO 8601. */
  start: string;
  /** The end of a range. */
  end?: string | null;
  /** An IANA time zone. */
  time_zone?: string | null;
}

/** A person, a bot or a group. */
export interface BottariUser {
  /** `"user"` or `"group"`. */
  object?: string;
  /** The user's id. */
  id: string;
  /** The user's name, where the integration may see it. */
  name?: string | null;
}

/** An attachment. */
export interface BottariFile {
  /** Its name. */
  name?: string;
  /** Which of the other two fields it has. */
  type: "file" | "external" | (string & {});
  /** A hosted file. The address expires, and differs on every read. */
  file?: { url: string; expiry_time: string };
  /** A link to a file elsewhere. */
  external?: { url: string };
}

/** A point on a map. */
export interface BottariPlace {
  /** Its latitude. */
  lat: number;
  /** Its longitude. */
  lon: number;
  /** Its name. */
  name?: string | null;
  /** Its address. */
  address?: string | null;
}

/** Whether someone has vouched for a page. */
export interface BottariVerification {
  /** Where it stands. */
  state: "verified" | "expired" | "unverified" | (string & {});
  /** Who verified it. */
  verified_by?: BottariUser | null;
  /** When the verification starts and ends. */
  date?: BottariDate | null;
}

/** The result of a formula or rollup. `type` names the field that holds it. */
export interface BottariComputed {
  /** The kind of result. */
  type: "string" | "number" | "boolean" | "date" | "array" | "incomplete" | "unsupported" | (string & {});
  /** A text result. */
  string?: string | null;
  /** A numeric result. */
  number?: number | null;
  /** A true or false result. */
  boolean?: boolean | null;
  /** A date result. */
  date?: BottariDate | null;
  /** The values that a rollup gathered. */
  array?: BottariProperty[];
}

/** Each known property type, with its value. */
export interface BottariPropertyValues {
  /** The row's title. */
  title: BottariRichText[];
  /** Text. */
  rich_text: BottariRichText[];
  /** A number. */
  number: number | null;
  /** A tick box. */
  checkbox: boolean;
  /** A web address. */
  url: string | null;
  /** An email address. */
  email: string | null;
  /** A phone number. */
  phone_number: string | null;
  /** One choice. */
  select: BottariOption | null;
  /** A stage of work. */
  status: BottariOption | null;
  /** Several choices. */
  multi_select: BottariOption[];
  /** A date or range. */
  date: BottariDate | null;
  /** Users. */
  people: BottariUser[];
  /** Who created the row. */
  created_by: BottariUser;
  /** Who last edited it. */
  last_edited_by: BottariUser;
  /** When it was created, in ISO 8601. */
  created_time: string;
  /** When it was last edited, in ISO 8601. */
  last_edited_time: string;
  /** Related rows. Past 25, the property has `has_more`. */
  relation: { id: string }[];
  /** Attachments. */
  files: BottariFile[];
  /** A formula's result. */
  formula: BottariComputed;
  /** A rollup's result. */
  rollup: BottariComputed;
  /** A counter with an optional prefix. */
  unique_id: { prefix: string | null; number: number | null };
  /** A location. */
  place: BottariPlace | null;
  /** A page's verification. */
  verification: BottariVerification | null;
  /** A button, which has no value. */
  button: Record<string, unknown>;
}

/** What every property has besides its value. */
export interface BottariPropertyBase<Type extends string> {
  /** The property's id, which survives a rename. Values inside a rollup have none. */
  id?: string;
  /** Names the field that holds the value. */
  type: Type;
  /** Whether the value was cut short, as a relation is past 25 rows. */
  has_more?: boolean;
}

/**
 * One cell of a row. It narrows on `type`, and its value is in the field of that name. Properties are
 * passed on as sent and not checked, so give a `switch` a default branch for types that are new.
 */
export type BottariProperty = {
  [Type in keyof BottariPropertyValues]: BottariPropertyBase<Type> & Pick<BottariPropertyValues, Type>;
}[keyof BottariPropertyValues];

/** A row of a data source, as Bottari sent it. A client checks only that it has the three required fields; {@link bottariRowSchema} checks all. */
export interface BottariRow {
  /** The row's id. */
  id: string;
  /** In ISO 8601, truncated to the minute, so two versions of a row can share it. */
  last_edited_time: string;
  /** The cells, by property name. */
  properties: Record<string, BottariProperty>;
  /** `"page"`. */
  object?: string;
  /** When it was created, in ISO 8601. */
  created_time?: string;
  /** Who created it. */
  created_by?: BottariUser;
  /** Who last edited it. */
  last_edited_by?: BottariUser;
  /** Whether it is in the trash. */
  in_trash?: boolean;
  /** Where it is. */
  parent?: { type?: string; data_source_id?: string; database_id?: string };
  /** Its address in the app. */
  url?: string;
  /** Its icon. */
  icon?: Record<string, unknown> | null;
  /** Its cover image. */
  cover?: BottariFile | null;
}
