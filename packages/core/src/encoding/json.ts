const decoder = new TextDecoder();
const encoder = new TextEncoder();

export function toBytes(body: string | Uint8Array): Uint8Array {
  return typeof body === "string" ? encoder.encode(body) : body;
}

/** Drops a leading byte order mark. */
export function toText(body: string | Uint8Array): string {
  if (typeof body !== "string") return decoder.decode(body);
  return body.charCodeAt(0) === 0xfeff ? body.slice(1) : body;
}

/** Gives `undefined` for anything but JSON: the parser's own error quotes its input. */
export function parseJson(body: string | Uint8Array): unknown {
  try {
    return JSON.parse(toText(body));
  } catch {
    return undefined;
  }
}

/** Writes the same JSON in ASCII alone, which a database can hold whatever its encoding. */
export function asciiJson(json: string): string {
  return json.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Whether a value is a JSON object, as opposed to a list, `null` or a scalar. */
export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
