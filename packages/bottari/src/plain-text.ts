import { isObject } from "@hooks/core/provider";
import type { BottariProperty } from "./rows";

type Cell = Record<string, unknown> & { type: string };

function joined(parts: readonly unknown[], separator: string): string {
  return parts
    .map(textOf)
    .filter((part) => part !== "")
    .join(separator);
}

function hasValue(cell: unknown): cell is Cell {
  return isObject(cell) && typeof cell.type === "string" && Object.hasOwn(cell, cell.type);
}

function cellText(cell: Cell): string {
  const text = textOf(cell[cell.type]);
  return cell.has_more === true ? joined([text, "…"], ", ") : text;
}

/** Goes by shape, so that a new property type built from familiar parts still has a text. */
function textOf(value: unknown): string {
  if (Array.isArray(value)) {
    return joined(value, value.some((item) => isObject(item) && "plain_text" in item) ? "" : ", ");
  }
  if (!isObject(value)) return String(value ?? "");
  const { type } = value;
  if ("plain_text" in value) return textOf(value.plain_text);
  if (typeof value.name === "string" && value.name !== "") return value.name;
  if (hasValue(value) && value.object !== "user") return cellText(value);
  if ("lat" in value) return textOf(value.address || [value.lat, value.lon]);
  if ("state" in value) return textOf(value.state);
  if ("start" in value) return joined([value.start, value.end], "/");
  if ("prefix" in value) return value.number == null ? "" : joined([value.prefix, value.number], "-");
  return textOf(value.url ?? (type === undefined || value.object === "user" ? value.id : undefined));
}

/**
 * A property's value as text. Lists are joined with commas and a date range with a slash; a related
 * row, or a user with no name, gives its id. A relation that was cut short ends in `…`.
 * An empty, missing or unreadable value gives `""`.
 *
 * @example
 * ```ts
 * import { type BottariRow, plainText } from "@hooks/bottari";
 *
 * const titleOf = (row: BottariRow): string => plainText(row.properties.Name);
 * ```
 */
export function plainText(property: BottariProperty | null | undefined): string {
  const cell: unknown = property;
  return hasValue(cell) ? cellText(cell) : "";
}
