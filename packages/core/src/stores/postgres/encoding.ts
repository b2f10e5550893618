import { asciiJson } from "../../encoding/json";
import type { NewEvent, Settlement, StateWrite, TakenEvent } from "../../store/contract";

// Everything goes to and from the server as text, so that no client's type parsers have a say.

/** A row's columns by position, since a client may rename them. */
export function columnsOf(row: unknown): [string, ...string[]] {
  return Object.values(row as object) as [string, ...string[]];
}

export function arrayText(items: readonly (string | number | null | undefined)[]): string {
  const quoted = items.map((item) =>
    typeof item === "string" ? `"${item.replace(/["\\]/g, "\\$&")}"` : (item ?? "NULL"),
  );
  return `{${quoted.join(",")}}`;
}

/** A string constant, for the statements that share a round trip with BEGIN or COMMIT and so have no parameters. */
export function literal(text: string): string {
  return `E'${text.replace(/['\\]/g, "$&$&")}'`;
}

/** Batches lock their rows in one order, so that two can never deadlock. */
export function byKey<Item extends { key: string }>(items: readonly Item[]): Item[] {
  return items.toSorted((a, b) => (a.key < b.key ? -1 : 1));
}

function targetOf({ to, keepBody, unstarted, fromFailedBatch }: Settlement): string {
  if (unstarted) return fromFailedBatch ? "split" : "refund";
  return keepBody ? "kept" : to;
}

function endAlike(a: Settlement, b: Settlement): boolean {
  return a.token === b.token && a.afterMs === b.afterMs && a.error === b.error && targetOf(a) === targetOf(b);
}

/** Most of a batch shares a token and an ending, so each such kind is sent once and keys point at theirs. */
export function settlementValues(settlements: readonly Settlement[]): string[] {
  const kinds: Settlement[] = [];
  const kindNumbers: number[] = [];
  for (const settlement of settlements) {
    const last = kinds.at(-1);
    if (last === undefined || !endAlike(last, settlement)) kinds.push(settlement);
    kindNumbers.push(kinds.length);
  }
  return [
    settlements.map(({ key }) => key).join(" "),
    arrayText(kindNumbers),
    arrayText(kinds.map(({ token }) => token)),
    arrayText(kinds.map(targetOf)),
    arrayText(kinds.map(({ afterMs }) => afterMs)),
    arrayText(kinds.map(({ error }) => error && asciiJson(error))),
  ];
}

/** The keys and the values, and then the keys that have an expectation and those expectations. */
export function stateValues(unsorted: readonly StateWrite[]): string[] {
  const writes = byKey(unsorted);
  const checked = writes.filter(({ expect }) => expect !== undefined);
  return [
    writes.map(({ key }) => key),
    writes.map(({ value }) => value),
    checked.map(({ key }) => key),
    checked.map(({ expect }) => expect),
  ].map(arrayText);
}

export function eventValues(events: readonly NewEvent[]): (string | Uint8Array)[] {
  const lines: string[] = [];
  let start = 1;
  for (const { key, queue, orderKey, body, tenant = "", trace = "" } of events) {
    const isShort = orderKey === null && tenant === "" && trace === "";
    const rest = isShort ? "" : ` \t${lines.length} ${tenant} ${trace}`;
    lines.push(`${key} ${queue} ${orderKey ?? ""} ${start} ${body.length}${rest}`);
    start += body.length;
  }
  return [lines.sort().join("\n"), String(events.length), Buffer.concat(events.map(({ body }) => body))];
}

/** The last row of a take. */
export interface TakeSummary {
  nowMs: number;
  firstDueMs: number;
  scanMs: number;
  /** It stopped at its limit of lines. */
  wasCut: boolean;
  lastTenant: string;
}

export function parseTakeSummary(line: string): TakeSummary {
  const [nowMs, firstDueMs, scanMs, wasCut, lastTenant = ""] = line.split(" ");
  return {
    nowMs: Number(nowMs),
    firstDueMs: Number(firstDueMs),
    scanMs: Number(scanMs),
    wasCut: wasCut === "1",
    lastTenant,
  };
}

export function parseTakenEvent(line: string): TakenEvent {
  const [key, attempts, lapses, receivedAtMs, trace, body] = line.split(" ");
  return {
    key: key as string,
    body: Buffer.from(body as string, "base64"),
    attempts: Number(attempts),
    lapses: Number(lapses),
    receivedAtMs: Number(receivedAtMs),
    trace: trace || undefined,
  };
}
