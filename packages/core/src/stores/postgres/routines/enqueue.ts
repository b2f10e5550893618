import { header } from "./shared";

// Events come as lines, "key queue order_key start size", and their bodies as one binary value: the cheapest form
// to send. A line may go on with a tab and "position tenant trace". Events that share a call are `position`
// microseconds apart, which keeps their order.

const field = (n: number): string => `split_part(line, ' ', ${n})`;

const SHORT_LINES = "moment, NULL::text, NULL::text";
const ANY_LINES = `coalesce(moment + nullif(${field(6)}, '')::int * interval '1 microsecond', moment),
  nullif(${field(7)}, ''), nullif(${field(8)}, '')`;

const eventsIn = (rest: string): string =>
  `(SELECT ${field(1)}, ${field(2)}, nullif(${field(3)}, ''), ${field(4)}::int, ${field(5)}::int, ${rest}
    FROM (SELECT unnest(string_to_array(events, chr(10))) AS line) lines
   ) e (key, queue, order_key, start, size, at, tenant, trace)`;

const insertEvents = (s: string, rest: string): string =>
  `INSERT INTO ${s}.claims AS c (key, status, due_at, received_at, queue, order_key, body, tenant, trace)
  SELECT e.key, 'pending', e.at, e.at, e.queue, e.order_key, substring(bodies FROM e.start FOR e.size), e.tenant, e.trace
  FROM ${eventsIn(rest)}`;

// Duplicates are left out beforehand, as an insert would wait for a worker's lock on their row.
const storeEvents = (s: string): string => `
  -- The usual case, a quarter cheaper without ON CONFLICT.
  BEGIN
    IF strpos(events, chr(9)) = 0 THEN
      ${insertEvents(s, SHORT_LINES)} WHERE (SELECT true FROM ${s}.claims WHERE key = e.key) IS NULL;
    ELSE
      ${insertEvents(s, ANY_LINES)} WHERE (SELECT true FROM ${s}.claims WHERE key = e.key) IS NULL;
    END IF;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    IF inserted = total THEN RETURN; END IF;
  EXCEPTION WHEN unique_violation THEN
  END;
  ${insertEvents(s, ANY_LINES)}
  WHERE (SELECT CASE WHEN status = 'done' THEN due_at <= moment ELSE queue IS NULL END
         FROM ${s}.claims WHERE key = e.key) IS NOT FALSE
  ON CONFLICT (key) DO UPDATE SET queue = excluded.queue, body = excluded.body, received_at = excluded.received_at,
    tenant = excluded.tenant, trace = excluded.trace, attempts = 0, lapses = 0,
    status = CASE WHEN c.status = 'running' THEN c.status ELSE 'pending' END,
    due_at = CASE WHEN c.status = 'running' THEN c.due_at ELSE excluded.due_at END,
    order_key = CASE WHEN c.status <> 'running' THEN excluded.order_key END
  WHERE CASE WHEN c.status = 'done' THEN c.due_at <= moment ELSE c.queue IS NULL END;`;

export const enqueueRoutines = (s: string): string => `
CREATE OR REPLACE PROCEDURE ${s}.enqueue(events text, total int, bodies bytea) ${header("")} AS $$
DECLARE moment timestamptz := clock_timestamp(); inserted int;
BEGIN${storeEvents(s)}
END $$;

-- The same, and gives the keys that it left out. A row of results costs a lone delivery a tenth more.
CREATE OR REPLACE PROCEDURE ${s}.enqueue_and_tell(events text, total int, bodies bytea, INOUT known text) ${header("")} AS $$
DECLARE moment timestamptz := clock_timestamp(); inserted int;
BEGIN${storeEvents(s)}
  -- What this call stored has its time, and was written no earlier than its transaction. RETURNING would slow the usual case.
  SELECT coalesce(string_agg(e.key, ' '), '') INTO known FROM ${eventsIn(ANY_LINES)}
  WHERE (SELECT received_at = e.at AND age(xmin) <= 0 FROM ${s}.claims WHERE key = e.key) IS NOT TRUE;
END $$;`;
