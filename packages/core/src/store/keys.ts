import { HooksError } from "../errors/hooks-error";

/** PostgreSQL cannot index much more. */
const MAX_KEY_LENGTH = 2000;
const UNSAFE = /[^\w.~-]/;
const EVERY_UNSAFE = /[^\w.~-]/g;

/** Escapes by UTF-16 unit, so that NUL and half a surrogate pair survive every store. */
export function escapePart(part: string): string {
  if (!UNSAFE.test(part)) return part;
  return part.replace(EVERY_UNSAFE, (unit) => `%${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Joins parts into a stored key. Each part ends in a slash, so a key is the prefix of its children alone. */
export function encodeKey(parts: readonly string[]): string {
  let key = "";
  for (const part of parts) key += `${escapePart(part)}/`;
  if (key.length <= MAX_KEY_LENGTH) return key;
  throw new HooksError(
    "key_too_long",
    `A name, scope and id together take ${key.length} characters, and the limit is ${MAX_KEY_LENGTH}. ` +
      "Characters other than ASCII letters, digits and _.~- count as five. Use a shorter one, or its hash.",
    { status: 400 },
  );
}

export function decodeKey(key: string): string[] {
  const parts = key.slice(0, -1).split("/");
  if (!key.includes("%")) return parts;
  return parts.map((part) =>
    part.replace(/%(.{4})/g, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16))),
  );
}
