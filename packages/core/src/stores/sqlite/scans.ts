import type { EventQuery, QueueCounts, StoredEvent } from "../../store/contract";
import {
  type CountsRow,
  type EventRow,
  OPEN,
  SET_ASIDE,
  STATUS,
  toCounts,
  toStoredEvent,
} from "../sql-events";
import type { Database } from "./database";
import type { SqliteValue } from "./driver";

// An operator's questions can cover a million rows, and a statement holds up the whole process. So one
// statement reads only the row ids, from an index, and the rows themselves are read a slice at a time.

const SLICE_ROWS = 2000;
const IN_SLICE = "FROM json_each(?) slice CROSS JOIN hooks_claims c ON c.rowid = slice.value";
const HELD_ROWS = `SELECT rowid AS id FROM hooks_claims INDEXED BY hooks_claims_open WHERE queue = ? AND ${OPEN}
  UNION ALL SELECT rowid FROM hooks_claims INDEXED BY hooks_claims_set_aside WHERE queue = ? AND ${SET_ASIDE}`;
/** Keeps a list of ids within the longest text that a Durable Object allows. */
const IDS_PER_LIST = 100_000;

/** Calls `read` with the ids of a queue's held events, a slice at a time, as a JSON list. */
async function scan<Row>(
  database: Database<unknown>,
  queue: string,
  read: (slice: string, now: number) => Row[],
): Promise<Row[]> {
  const ids: number[] = [];
  // The first slice is read in the same breath, so that a small inbox is seen at one instant.
  const rows = await database.read((now) => {
    ids.length = 0;
    for (let more = true; more; ) {
      const list = `SELECT json_group_array(id) AS ids FROM (${HELD_ROWS} LIMIT ${IDS_PER_LIST} OFFSET ?)`;
      const [{ ids: text }] = database.driver.all(list, queue, queue, ids.length) as [{ ids: string }];
      const page: number[] = JSON.parse(text);
      for (const id of page) ids.push(id);
      more = page.length === IDS_PER_LIST;
    }
    return read(JSON.stringify(ids.slice(0, SLICE_ROWS)), now);
  });
  for (let start = SLICE_ROWS; start < ids.length; start += SLICE_ROWS) {
    rows.push(
      ...(await database.read((now) => read(JSON.stringify(ids.slice(start, start + SLICE_ROWS)), now))),
    );
  }
  return rows;
}

export async function countEvents(database: Database<unknown>, queue: string): Promise<QueueCounts> {
  const sql = `SELECT count(*) FILTER (WHERE status IN ('pending', 'waiting')) AS pending,
      count(*) FILTER (WHERE status = 'running') AS running,
      count(*) FILTER (WHERE ${OPEN} AND due_at <= ?) AS due,
      ? - min(received_at) FILTER (WHERE status IN ('pending', 'waiting')) AS oldest_ms,
      count(*) FILTER (WHERE status = 'dead') AS dead
    ${IN_SLICE} WHERE queue = ?`;
  const slices = await scan(database, queue, (slice, now) =>
    (database.driver.all(sql, now, now, slice, queue) as CountsRow[]).map(toCounts),
  );
  const sum = (name: "pending" | "due" | "running" | "dead"): number =>
    slices.reduce((total, slice) => total + slice[name], 0);
  const ages = slices.flatMap(({ oldestPendingMs }) => oldestPendingMs ?? []);
  return {
    pending: sum("pending"),
    due: sum("due"),
    running: sum("running"),
    dead: sum("dead"),
    oldestPendingMs: ages.length > 0 ? Math.max(...ages) : null,
  };
}

export async function findEvents(database: Database<unknown>, query: EventQuery): Promise<StoredEvent[]> {
  const { queue, key, status = null, containing = null, after, limit } = query;
  const { driver } = database;
  const columns = "c.key, status, attempts, lapses, received_at AS received_ms, trace, error, body";
  const matches = `queue = ? AND body IS NOT NULL AND c.key > ? AND coalesce(${STATUS} = ?, true)
    AND (? IS NULL OR instr(CAST(body AS TEXT), ?) OR instr(error, ?))`;
  const values = [queue, after, status, containing, containing, containing];
  const select = async (from: string, ...first: SqliteValue[]): Promise<StoredEvent[]> => {
    const sql = `SELECT ${columns} ${from} AND ${matches} ORDER BY c.key LIMIT ?`;
    return ((await database.read(() => driver.all(sql, ...first, ...values, limit))) as EventRow[]).map(
      toStoredEvent,
    );
  };
  if (key !== undefined) return select("FROM hooks_claims c WHERE key = ?", key);
  // That index is in key order, so a page of it is short work.
  if ((status === "dead" || status === "done") && containing === null) {
    return select(`FROM hooks_claims c INDEXED BY hooks_claims_set_aside WHERE ${SET_ASIDE}`);
  }
  const inSlice = `SELECT c.rowid AS id, c.key ${IN_SLICE} WHERE ${matches}`;
  const found = await scan(
    database,
    queue,
    (slice) => driver.all(inSlice, slice, ...values) as { id: number; key: string }[],
  );
  found.sort((a, b) => (a.key < b.key ? -1 : 1));
  // Events can be handled meanwhile, and a short page would pass for the last.
  const events: StoredEvent[] = [];
  for (let next = 0; next < found.length && events.length < limit; ) {
    const page = found.slice(next, next + limit - events.length);
    next += page.length;
    events.push(
      ...(await select(`${IN_SLICE} WHERE true`, JSON.stringify(page.map(({ id }) => Number(id))))),
    );
  }
  return events;
}
