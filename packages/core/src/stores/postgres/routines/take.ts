import { OPEN } from "../../sql-events";
import { after, header } from "./shared";

/** Advisory locks share one small table with every other lock. */
const MOST_LINES = 256;

const DUE = `queue = wanted AND ${OPEN} AND due_at >= scan_from AND due_at <= moment`;

const gather = (candidates: string): string => `
      SELECT count(*), coalesce(array_agg(ctid) FILTER (WHERE order_key IS NULL), '{}'),
        array_agg(order_key) FILTER (WHERE order_key IS NOT NULL)
      INTO seen, chosen, keyed FROM (${candidates}) candidates;`;

export const takeRoutines = (s: string): string => `
-- The tenants that have something due, from the one after last_tenant and round to it.
CREATE OR REPLACE FUNCTION ${s}.next_tenants(wanted text, last_tenant text, most int, scan_from timestamptz, moment timestamptz)
${header("text[]", "sort")} AS $$
DECLARE tenants text[] := '{}'; candidate text COLLATE "C" := last_tenant; wrapped boolean := false;
BEGIN
  WHILE cardinality(tenants) < most LOOP
    SELECT tenant INTO candidate FROM ${s}.claims WHERE ${DUE} AND tenant > candidate ORDER BY tenant, due_at LIMIT 1;
    EXIT WHEN wrapped AND (candidate IS NULL OR candidate > last_tenant);
    IF candidate IS NULL THEN wrapped := true; candidate := '';
    ELSE tenants := tenants || candidate;
    END IF;
  END LOOP;
  RETURN tenants;
END $$;

-- The last row is "now first_due scan_ms was_cut last_tenant", for the next call. Each other row is an event:
-- "key attempts lapses received trace body". Times are in milliseconds, and the body in base64.
CREATE OR REPLACE FUNCTION ${s}.take_events(
  wanted text, holder text, lease_ms float8, most int, per_key int, last_tenant text, from_ms float8, recover boolean)
${header("SETOF text", "sort")} AS $$
DECLARE
  moment timestamptz; scan_from timestamptz; scan_ms float8; first_tenant text; tenants text[];
  seen int; room int; chosen tid[]; keyed text[]; line record; front tid[]; met text[] := '{}'; crowded text[];
BEGIN
  IF recover THEN CALL ${s}.wake_stranded(wanted); END IF;
  moment := clock_timestamp();
  scan_from := to_timestamp(from_ms / 1000);
  SELECT due_at, tenant INTO scan_from, first_tenant FROM ${s}.claims WHERE ${DUE} ORDER BY due_at LIMIT 1;
  scan_ms := date_part('epoch', clock_timestamp() - moment) * 1000;
  -- Tenants take turns only if not everything fits.
  IF first_tenant IS NOT NULL THEN
    PERFORM FROM ${s}.claims WHERE ${DUE} ORDER BY due_at OFFSET most LIMIT 1;
    IF FOUND THEN
      tenants := ${s}.next_tenants(wanted, coalesce(nullif(last_tenant, ''), first_tenant), most, scan_from, moment);
      last_tenant := tenants[cardinality(tenants)];
    END IF;
  END IF;

  WHILE scan_from IS NOT NULL AND most > 0 AND cardinality(met) < ${MOST_LINES} LOOP
    IF tenants IS NULL THEN ${gather(`
        SELECT ctid, order_key FROM ${s}.claims WHERE ${DUE} AND (order_key IS NULL OR order_key <> ALL (met))
        ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED`)}
    ELSE
      -- A range and not =, so that only the tenants' index gives the order. ${gather(`
        SELECT turn.* FROM unnest(tenants) t (name), LATERAL (
          SELECT ctid, order_key FROM ${s}.claims WHERE ${DUE} AND tenant >= t.name AND tenant <= t.name
          ORDER BY tenant, due_at LIMIT most / cardinality(tenants) FOR UPDATE SKIP LOCKED) turn`)}
    END IF;
    crowded := '{}';
    room := most - cardinality(chosen);
    IF keyed IS NOT NULL THEN
      FOR line IN
        SELECT order_key, count(*) AS due, count(*) OVER () AS lines FROM unnest(keyed) WITH ORDINALITY k (order_key, n)
        GROUP BY order_key ORDER BY min(n) LIMIT ${MOST_LINES} - cardinality(met)
      LOOP
        met := met || line.order_key;
        front := ${s}.front_of_line(line.order_key, least(per_key, room / least(line.lines, ${MOST_LINES}))::int, moment);
        chosen := chosen || front;
        IF line.due > cardinality(front) THEN crowded := crowded || line.order_key; END IF;
      END LOOP;
    END IF;
    RETURN QUERY
      UPDATE ${s}.claims SET status = 'running', token = holder, due_at = ${after("lease_ms")},
        attempts = attempts + 1, lapses = lapses + (status = 'running')::int
      WHERE ctid = ANY (chosen)
      RETURNING concat(key, ' ', attempts, ' ', lapses, ' ', (date_part('epoch', received_at) * 1e6)::int8, 'e-3 ', trace, ' ',
        encode(body, 'base64'));
    IF crowded <> '{}' THEN CALL ${s}.park_lines(crowded, moment); END IF;
    EXIT WHEN tenants IS NULL AND seen < most;
    most := most - cardinality(chosen);
    tenants := NULL;
  END LOOP;
  RETURN NEXT concat_ws(' ', floor(date_part('epoch', moment) * 1000)::int8,
    floor(date_part('epoch', coalesce(scan_from, moment)) * 1000)::int8, scan_ms,
    (cardinality(met) >= ${MOST_LINES})::int, last_tenant);
END $$;

-- What replicas of the release before call during a deploy. Their own version would run a line twice at once.
CREATE OR REPLACE FUNCTION ${s}.take(wanted text, holder text, lease_ms float8, most int)
RETURNS TABLE (taken_key text, taken_attempts int, taken_lapses int, taken_body bytea) LANGUAGE sql AS $$
  SELECT field[1], field[2]::int, field[3]::int, decode(field[6], 'base64')
  FROM ${s}.take_events(wanted, holder, lease_ms, most, 1, '', 0, true) line, string_to_array(line, ' ') field
  WHERE cardinality(field) = 6
$$;`;
