import { type BottariChange, type BottariClientOptions, bottariClient, type HooksError } from "../src";
import { type BottariSimulator, type BottariSimulatorOptions, bottariSimulator } from "../src/testing";

export const MINUTE = 60_000;
export const CURSORS = ["offset", "row_id", "position", "rejected"] as const;

export function clientOf(sim: BottariSimulator, options: Partial<BottariClientOptions> = {}) {
  const { token, fetch, clock } = sim;
  return bottariClient({ token, fetch, clock, baseUrl: "http://localhost/v1", ...options });
}

/** A simulator whose clock stands five seconds into a minute, and a client of it. */
export function setUp(options: BottariSimulatorOptions = {}) {
  const sim = bottariSimulator(options);
  sim.clock.advance(MINUTE + 5000 - (sim.clock.now() % MINUTE));
  return { sim, client: clientOf(sim), dataSourceId: sim.dataSourceId };
}

export async function collect<Item>(items: AsyncIterable<Item>, into: Item[] = []) {
  for await (const item of items) into.push(item);
  return into;
}

export function failure(promise: Promise<unknown>): Promise<HooksError> {
  return promise.then(
    () => Promise.reject(new Error("Expected a rejection")),
    (error) => error,
  );
}

export function idsOf(items: readonly { id: string }[]) {
  return [...new Set(items.map(({ id }) => id))].sort();
}

export function applyTo(copy: Map<string, unknown>, changes: readonly BottariChange[]) {
  for (const change of changes) {
    if (change.type === "upsert") copy.set(change.id, change.row);
    else copy.delete(change.id);
  }
}

export function liveRows(sim: BottariSimulator) {
  return new Map<string, unknown>(sim.rows().map((row) => [row.id, row]));
}

/** Sends a query with no client in between. */
export function query(sim: BottariSimulator, body: object) {
  return sim.fetch(`http://localhost/v1/data_sources/${sim.dataSourceId}/query`, {
    method: "POST",
    headers: { authorization: `Bearer ${sim.token}`, "bottari-version": "2026-03-11" },
    body: JSON.stringify(body),
  });
}

/** The row that one of the simulator's cursors points at. */
export function cursorRow(cursor: string): string {
  return JSON.parse(decodeURIComponent(cursor)).id;
}
