import { header } from "./shared";

const field = (n: number): string => `split_part(line, ' ', ${n})`;

// Keyed events that share a call are a microsecond apart, which keeps their order.
const EVENTS = `(SELECT ${field(1)}, ${field(2)}, ${field(3)}, ${field(4)}::int, ${field(5)}::int,
          coalesce(moment + nullif(${field(6)}, '')::int * interval '1 microsecond', moment), ${field(7)}, ${field(8)}
        FROM (SELECT unnest(string_to_array(events, chr(10))) AS line) lines
       ) e (key, queue, order_key, start, size, at, tenant, trace)`;

const insertEvents = (s: string): string =>
  `INSERT INTO ${s}.claims AS c (key, status, due_at, received_at, queue, order_key, body, tenant, trace)
  SELECT e.key, 'pending', e.at, e.at, e.queue, nullif(e.order_key, ''), substring(bodies FROM e.start FOR e.size),
    nullif(e.tenant, ''), nullif(e.trace, '')
  FROM ${EVENTS}`;

export const enqueueRoutine = (s: string): string => `
-- One line per event, "key queue order_key start size position tenant trace", and the bodies as one binary value:
-- the cheapest form to send. Duplicates are left out beforehand, as an insert would wait for a worker's lock on their row.
CREATE OR REPLACE PROCEDURE ${s}.add_events(events text, total int, bodies bytea, INOUT known text) ${header("")} AS $$
DECLARE moment timestamptz := clock_timestamp(); inserted int;
BEGIN
  -- The usual case, a quarter cheaper without ON CONFLICT.
  BEGIN
    ${insertEvents(s)}
    WHERE (SELECT true FROM ${s}.claims WHERE key = e.key) IS NULL;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    IF inserted = total THEN RETURN; END IF;
  EXCEPTION WHEN unique_violation THEN
  END;
  ${insertEvents(s)}
  WHERE (SELECT CASE WHEN status = 'done' THEN due_at <= moment ELSE queue IS NULL END
         FROM ${s}.claims WHERE key = e.key) IS NOT FALSE
  ON CONFLICT (key) DO UPDATE SET queue = excluded.queue, body = excluded.body, received_at = excluded.received_at,
    tenant = excluded.tenant, trace = excluded.trace, attempts = 0, lapses = 0,
    status = CASE WHEN c.status = 'running' THEN c.status ELSE 'pending' END,
    due_at = CASE WHEN c.status = 'running' THEN c.due_at ELSE excluded.due_at END,
    order_key = CASE WHEN c.status <> 'running' THEN excluded.order_key END
  WHERE CASE WHEN c.status = 'done' THEN c.due_at <= moment ELSE c.queue IS NULL END;
  -- What this call stored has its time, and was written no earlier than its transaction. RETURNING would slow the usual case.
  SELECT coalesce(string_agg(e.key, ' '), '') INTO known FROM ${EVENTS}
  WHERE (SELECT received_at = e.at AND age(xmin) <= 0 FROM ${s}.claims WHERE key = e.key) IS NOT TRUE;
END $$;

-- What release 0.1.0 calls.
CREATE OR REPLACE PROCEDURE ${s}.enqueue(events text, total int, bodies bytea) ${header("")} AS $$
DECLARE known text := '';
BEGIN
  CALL ${s}.add_events(events, total, bodies, known);
END $$;`;
