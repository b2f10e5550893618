/** Request headers in any of their usual forms and any letter case. A value may be a list. */
export type HeaderSource =
  Iterable<readonly [string, string]> | Readonly<Record<string, string | readonly string[] | undefined>>;

type HeaderEntry = readonly [string, string | readonly string[] | undefined];

export function headerEntries(headers: HeaderSource): HeaderEntry[] {
  return Symbol.iterator in headers ? [...headers] : Object.entries(headers);
}

/** Reads one header by its lower-case name. Repeated values are joined with commas, as HTTP does. */
export function readHeader(headers: HeaderSource, name: string): string | undefined {
  let value: HeaderEntry[1];
  if (Symbol.iterator in headers) {
    for (const [key, each] of headers) {
      if (key.toLowerCase() === name) value = value === undefined ? each : `${value},${each}`;
    }
  } else {
    value = headers[name];
    if (typeof value === "string") return value.trim() || undefined;
    if (value === undefined) {
      for (const key in headers) {
        if (key.length === name.length && key.toLowerCase() === name) value ??= headers[key];
      }
    }
  }
  if (value === undefined) return undefined;
  return (Array.isArray(value) ? value.join(",") : String(value ?? "")).trim() || undefined;
}

/** Tells the reader of a refusal which header the provider may really be signing in. */
export function signatureHeaderHint(headers: HeaderSource): string {
  const names = headerEntries(headers)
    .map(([name]) => name.toLowerCase())
    .filter((name) => /^[\w-]{1,64}$/.test(name) && /sig|hmac|digest/.test(name));
  if (names.length === 0) return "No signature-like header arrived.";
  return `Signature-like headers that arrived: ${names.slice(0, 8).join(", ")}.`;
}
