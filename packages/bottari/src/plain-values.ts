import { assertOption, isObject } from "@hooks/core/provider";
import { instantOf } from "./instant";
import { plainText } from "./plain-text";
import { propertySchema } from "./row-schema";
import type { BottariComputed, BottariDate, BottariPlace, BottariProperty, BottariRow } from "./rows";

/** A date cell. It has one shape for a day, a time and a range, so that one schema fits a whole column. */
export interface PlainDate {
  /** The moment. For a day, its midnight in UTC. */
  start: Date;
  /** The end of a range. */
  end: Date | null;
  /** Whether the cell names days and no times. */
  allDay: boolean;
}

/** A relation or a list of people of which Bottari sent only a part. It is no list, so that it cannot pass for the whole. */
export interface CutOffRelation {
  /** The field to narrow on. */
  cutOff: true;
  /** The ids that were sent. */
  ids: string[];
}

/** A cell of a new type or an odd shape, or a value that Bottari did not finish. It is not `null`, which means empty. */
export interface UnreadableCell {
  /** The field to narrow on. The cell itself is in the row's `properties`. */
  unreadable: true;
}

/** The value of one cell. */
export type PlainValue =
  | string
  | number
  | boolean
  | null
  | Date
  | PlainDate
  | BottariPlace
  | CutOffRelation
  | UnreadableCell
  | PlainValue[];

function plainDate(date: BottariDate | null | undefined): PlainDate | null {
  if (!date) return null;
  const { start, end, time_zone } = date;
  return {
    start: instantOf(start, time_zone),
    end: end ? instantOf(end, time_zone) : null,
    allDay: !start.includes("T"),
  };
}

function computedValue(result: BottariComputed): PlainValue {
  switch (result.type) {
    case "string":
      return result.string ?? null;
    case "number":
      return result.number ?? null;
    case "boolean":
      return result.boolean ?? null;
    case "date":
      return plainDate(result.date);
    case "array":
      return result.array?.map(cellValue) ?? { unreadable: true };
    default:
      return { unreadable: true };
  }
}

function idsOf(items: { id: string }[], { has_more }: BottariProperty): PlainValue {
  const ids = items.map(({ id }) => id);
  return has_more ? { cutOff: true, ids } : ids;
}

function cellValue(cell: BottariProperty): PlainValue {
  if (cell.type === "people") return idsOf(cell.people, cell);
  if (cell.type === "relation") return idsOf(cell.relation, cell);
  if (cell.has_more) return { unreadable: true };
  switch (cell.type) {
    case "title":
    case "rich_text":
      return plainText(cell);
    case "number":
      return cell.number;
    case "checkbox":
      return cell.checkbox;
    case "url":
    case "email":
    case "phone_number":
    case "select":
    case "status":
    case "unique_id":
    case "verification":
    case "button":
      return plainText(cell) || null;
    case "multi_select":
      return cell.multi_select.map(({ name }) => name);
    case "date":
      return plainDate(cell.date);
    case "created_time":
      return instantOf(cell.created_time);
    case "last_edited_time":
      return instantOf(cell.last_edited_time);
    case "created_by":
      return cell.created_by.id;
    case "last_edited_by":
      return cell.last_edited_by.id;
    case "files":
      return cell.files.map(({ file, external }) => (file ?? external)?.url ?? { unreadable: true });
    case "place":
      return cell.place;
    case "formula":
      return computedValue(cell.formula);
    case "rollup":
      return computedValue(cell.rollup);
    default:
      return { unreadable: true };
  }
}

function checkedValue(cell: BottariProperty): PlainValue {
  if (!propertySchema.safeParse(cell).success) return { unreadable: true };
  try {
    return cellValue(cell);
  } catch (error) {
    if (error instanceof RangeError) return { unreadable: true };
    throw error;
  }
}

/**
 * A row's cells as plain values, by property name, ready for a schema of your own. Text and choices are
 * strings, people and related rows are their ids, and files are their addresses. One odd cell spoils no other.
 *
 * @example
 * ```ts
 * import { type BottariRow, plainValues } from "@hooks/bottari";
 * import * as z from "zod";
 *
 * const task = z.object({ Name: z.string(), Points: z.number().nullable(), Tags: z.array(z.string()) });
 * const taskOf = (row: BottariRow) => task.parse(plainValues(row));
 * ```
 */
export function plainValues(row: Pick<BottariRow, "properties">): Record<string, PlainValue> {
  assertOption(isObject(row?.properties), "`plainValues` takes a row, such as an upsert's `row`.");
  return Object.fromEntries(Object.entries(row.properties).map(([name, cell]) => [name, checkedValue(cell)]));
}
