import type { ClaimResult, Settlement, TransactionalStore } from "../../store/contract";
import { type EventRow, editClauses, OPEN, SET_ASIDE, STATUS, toCounts, toStoredEvent } from "../sql-events";
import type { Database } from "./database";
import {
  arrayText,
  byKey,
  eventValues,
  parseTakenEvent,
  parseTakeSummary,
  settlementValues,
  stateValues,
} from "./encoding";
import { QueueCursor } from "./queue-cursor";
import { runTransaction, type TransactionLimits } from "./transactions";

/** Parameters that are sent as text, and cast to these types. */
const parameters = (...types: string[]): string =>
  types.map((type, i) => `$${i + 1}::text::${type}`).join(", ");

function statementsFor(s: string) {
  // Poolers that cache, such as Hyperdrive, pass on a SELECT that reads the clock.
  const uncached = "now() IS NOT NULL";
  const current = `(SELECT ${s}.assert_current() AND ${uncached})`;
  const settlements = parameters("text", "int[]", "text[]", "text[]", "float8[]", "text[]");
  return {
    claim: `SELECT array_to_string(${s}.claim(${parameters("text[]", "text[]", "float8[]")}), ' ') WHERE ${uncached}`,
    complete: `SELECT array_to_string(${s}.settle(${settlements}), ' ') WHERE ${uncached}`,
    settle: `SELECT array_to_string(${s}.settle_unlocked(${settlements}), ' ') WHERE ${uncached}`,
    prune: `SELECT ${s}.prune(${parameters("int")})::text WHERE ${uncached}`,
    readState: `SELECT key, value FROM ${s}.state WHERE key = ANY (${parameters("text[]")}) AND ${current}`,
    listState: `SELECT key, value FROM ${s}.state
      WHERE key >= $1 AND key < $2 AND key > $3 AND ${current} ORDER BY key LIMIT $4::text::int`,
    writeState: `SELECT ${s}.write_state(${parameters("text[]", "text[]", "text[]", "text[]")})::text WHERE ${uncached}`,
    enqueue: `CALL ${s}.enqueue($1, $2, $3)`,
    enqueueAndTell: `CALL ${s}.enqueue_and_tell($1, $2, $3, '')`,
    take: `SELECT ${s}.take_events(${parameters("text", "text", "float8", "int", "int", "text", "float8", "boolean")})
      WHERE ${s}.assert_current() AND ${uncached}`,
    findEvents: `SELECT json_build_object('key', key, 'status', status, 'attempts', attempts, 'lapses', lapses,
        'received_ms', date_part('epoch', received_at) * 1000, 'trace', trace, 'error', error)::text AS fields,
        encode(body, 'base64') AS body
      FROM ${s}.claims WHERE queue = $1 AND key > $2 AND (${SET_ASIDE} OR ($4 NOT IN ('dead', 'done') AND ${OPEN}))
        AND ($3 = '' OR key = $3) AND ($4 = '' OR ${STATUS} = $4)
        AND ($5 = '' OR position(convert_to($5, 'UTF8') IN body) > 0 OR strpos(error, $5) > 0) AND ${current}
      ORDER BY key LIMIT $6::text::int`,
    isCompleted: `SELECT count(*)::text FROM ${s}.claims
      WHERE key = $1 AND status = 'done' AND due_at > now() AND ${current}`,
    countEvents: `SELECT json_build_object('pending', count(*) FILTER (WHERE status <> 'running'),
        'running', count(*) FILTER (WHERE status = 'running'),
        'due', count(*) FILTER (WHERE due_at <= now()),
        'oldest_ms', date_part('epoch', now() - min(received_at) FILTER (WHERE status <> 'running')) * 1000,
        'dead', (SELECT count(*) FROM ${s}.claims WHERE queue = $1 AND ${SET_ASIDE} AND status = 'dead'))::text
      FROM ${s}.claims WHERE queue = $1 AND ${OPEN} AND ${current}`,
  };
}

/** The store contract, as calls of the routines and a few plain statements. */
export function storeOn<Tx>(database: Database<Tx>, limits: TransactionLimits): TransactionalStore<Tx> {
  const sql = statementsFor(database.schema);
  const cursors = new Map<string, QueueCursor>();

  function noteSettled(settlements: readonly Settlement[]): void {
    for (const cursor of cursors.values()) cursor.settled(settlements);
  }

  return {
    reserve: database.connections.reserve,
    async claim(requests, signal) {
      const sorted = byKey(requests);
      const columns = [
        sorted.map(({ key }) => key),
        sorted.map(({ token }) => token),
        sorted.map(({ leaseMs }) => leaseMs),
      ];
      const results = (await database.value(sql.claim, columns.map(arrayText), signal)).split(" ");
      const resultOf = new Map(sorted.map((request, index) => [request, results[index]]));
      return requests.map((request) => resultOf.get(request) as ClaimResult);
    },
    async settle(settlements, signal) {
      const sorted = byKey(settlements);
      const text = settlements.every(({ to }) => to === "done") ? sql.complete : sql.settle;
      const positions = await database.value(text, settlementValues(sorted), signal);
      noteSettled(settlements);
      const lost = new Set(positions.split(" ").map((position) => sorted[Number(position) - 1]));
      return settlements.map((settlement) => !lost.has(settlement));
    },
    prune: async (limit, signal) => Number(await database.value(sql.prune, [String(limit)], signal)),

    async readState(keys, signal) {
      const values = new Map(
        (await database.rows(sql.readState, [arrayText(keys)], signal)) as [string, string][],
      );
      return keys.map((key) => values.get(key) ?? null);
    },
    async listState(prefix, after, limit, signal) {
      const rows = await database.rows(
        sql.listState,
        [prefix, `${prefix}\x7f`, after, String(limit)],
        signal,
      );
      return rows.map(([key, value]) => ({ key, value: value as string }));
    },
    writeState: async (writes, signal) =>
      (await database.value(sql.writeState, stateValues(writes), signal)) === "true",

    async enqueue(events, signal) {
      const text = events.some(({ isObserved }) => isObserved) ? sql.enqueueAndTell : sql.enqueue;
      const known = await database.value(text, eventValues(events), signal);
      return known ? known.split(" ") : [];
    },
    async take({ queue, token, leaseMs, limit, perKey = 1 }, signal) {
      const cursor = cursors.get(queue) ?? new QueueCursor();
      cursors.set(queue, cursor);
      const fromMs = cursor.start();
      const values = [
        queue,
        token,
        leaseMs,
        limit,
        perKey,
        cursor.lastTenant,
        fromMs,
        cursor.shouldRecover(),
      ];
      const lines = (await database.rows(sql.take, values.map(String), signal)).map(([line]) => line);
      const summary = parseTakeSummary(lines.pop() as string);
      const events = lines.map(parseTakenEvent).sort((a, b) => a.receivedAtMs - b.receivedAtMs);
      const more = summary.wasCut && events.length > 0;
      cursor.advance(summary, fromMs, events.length < limit && !more);
      cursor.taken(token, events);
      return more ? Object.assign(events, { more }) : events;
    },
    async findEvents({ queue, key = "", status = "", containing = "", after, limit }, signal) {
      const rows = await database.rows(
        sql.findEvents,
        [queue, after, key, status, containing, String(limit)],
        signal,
      );
      return rows.map(([fields, body]) =>
        toStoredEvent({ ...(JSON.parse(fields) as EventRow), body: Buffer.from(body as string, "base64") }),
      );
    },
    isCompleted: async (key, signal) => (await database.value(sql.isCompleted, [key], signal)) === "1",
    async editEvents(keys, edit, signal) {
      const { set, where } = editClauses(edit);
      const text = `UPDATE ${database.schema}.claims SET ${set}
        FROM (SELECT now() + $2::text::float8 * interval '1 millisecond' AS due) moment
        WHERE key = ANY ($1::text::text[]) AND ${where} RETURNING key`;
      const retentionMs = "retentionMs" in edit ? edit.retentionMs : 0;
      return (await database.rows(text, [arrayText(keys), String(retentionMs)], signal)).length;
    },
    countEvents: async (queue, signal) =>
      toCounts(JSON.parse(await database.value(sql.countEvents, [queue], signal))),

    async transaction(request) {
      const committed = await runTransaction(database, limits, request);
      noteSettled(request.settlements);
      return committed;
    },
  };
}
