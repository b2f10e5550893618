import { assertOption } from "../../options/values";
import { ABANDONED_AFTER_MS, RECHECK_WAITING_MS } from "../../store/contract";
import { EXPIRING, OPEN, SET_ASIDE } from "../sql-events";

export const FORMAT_VERSION = 1;
export const DEFAULT_SCHEMA = "hooks";

const IN_LINE = "status IN ('pending', 'waiting')";

export function quoteSchema(schema: string): string {
  assertOption(
    typeof schema === "string" && /^[a-z_][\w-]{0,62}$/i.test(schema),
    "`schema` must be up to 63 letters, digits, underscores and hyphens, and start with a letter or underscore.",
  );
  return `"${schema}"`;
}

// `waiting` is pending behind a running event with the same order key. `due_at` is the end of the lease,
// the next attempt, or the expiry of a completed id.
const tables = (s: string): string => `
CREATE TABLE ${s}.claims (
  due_at timestamptz NOT NULL,
  received_at timestamptz,
  attempts int NOT NULL DEFAULT 0,
  lapses int NOT NULL DEFAULT 0,
  key text COLLATE "C" PRIMARY KEY,
  status text COLLATE "C" NOT NULL,
  token text COLLATE "C",
  queue text COLLATE "C",
  order_key text COLLATE "C",
  error text,
  body bytea
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = true);
CREATE INDEX claims_open ON ${s}.claims (queue, due_at) WHERE ${OPEN};
CREATE INDEX claims_set_aside ON ${s}.claims (queue, key) WHERE ${SET_ASIDE};
CREATE INDEX claims_expiring ON ${s}.claims (due_at) WHERE ${EXPIRING};
CREATE UNIQUE INDEX claims_key_holder ON ${s}.claims (order_key) WHERE order_key IS NOT NULL AND status = 'running';
CREATE INDEX claims_key_due ON ${s}.claims (order_key, due_at) WHERE order_key IS NOT NULL AND ${IN_LINE};
CREATE INDEX claims_key_line ON ${s}.claims (order_key, received_at) WHERE status = 'waiting';
CREATE TABLE ${s}.state (key text COLLATE "C" PRIMARY KEY, value text NOT NULL);
CREATE TABLE ${s}.format (version int NOT NULL);
INSERT INTO ${s}.format VALUES (${FORMAT_VERSION});`;

// Functions keep their plans between calls without named statements, which PgBouncer cannot route. A plan
// made while a table is empty must still suit it when full, hence the planner settings.
const header = (returns: string, ...off: string[]): string =>
  `${returns && `RETURNS ${returns} `}LANGUAGE plpgsql
SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan SET jit = off
${["seqscan", "bitmapscan", ...off].map((plan) => `SET enable_${plan} = off`).join(" ")}`;

const after = (ms: string | number): string => `moment + ${ms} * interval '1 millisecond'`;
const keyLock = (orderKey: string): string => `hashtextextended(${orderKey}, 0)`;

const claimFunctions = (s: string): string => `
CREATE FUNCTION ${s}.claim(keys text[], tokens text[], lease_ms float8[]) ${header("text[]")} AS $$
DECLARE moment timestamptz := clock_timestamp();
BEGIN
  -- Rows are looked at first, because ON CONFLICT would wait for one that a stalled transaction has locked.
  INSERT INTO ${s}.claims AS c (key, status, token, due_at)
  SELECT r.key, 'running', r.token, ${after("r.ms")} FROM unnest(keys, tokens, lease_ms) r (key, token, ms)
  WHERE (SELECT true FROM ${s}.claims WHERE key = r.key) IS NULL
    OR (SELECT true FROM ${s}.claims WHERE key = r.key AND ${EXPIRING} IS TRUE AND due_at <= moment FOR UPDATE SKIP LOCKED)
  ON CONFLICT (key) DO UPDATE SET status = 'running', token = excluded.token, due_at = excluded.due_at,
    queue = NULL, order_key = NULL, body = NULL
  WHERE (c.status = 'done' OR c.queue IS NULL) AND c.due_at <= moment;
  RETURN ARRAY(
    SELECT coalesce((
      SELECT CASE WHEN token = r.token THEN 'claimed' WHEN status = 'done' AND due_at > moment THEN 'done' END
      FROM ${s}.claims WHERE key = r.key), 'busy')
    FROM unnest(keys, tokens) WITH ORDINALITY r (key, token, n) ORDER BY n);
END $$;

-- Gives the positions, from 1, of the settlements whose token no longer held. 'kept' is 'done' with the
-- body left in place, and 'refund' is 'pending' as if the attempt had not been made.
CREATE FUNCTION ${s}.settle(spaced_keys text, kinds int[], tokens text[], targets text[], after_ms float8[], errors text[])
${header("int[]", "nestloop", "mergejoin")} AS $$
DECLARE moment timestamptz := clock_timestamp(); keys text[] := string_to_array(spaced_keys, ' '); held int[];
BEGIN
  WITH settled AS (
    UPDATE ${s}.claims c SET
      status = CASE r.target WHEN 'kept' THEN 'done' WHEN 'refund' THEN 'pending' ELSE r.target END,
      token = CASE WHEN r.target = 'running' THEN c.token END,
      due_at = CASE WHEN r.target = 'refund' THEN c.received_at ELSE ${after("r.ms")} END,
      attempts = c.attempts - (r.target = 'refund')::int,
      lapses = CASE WHEN r.target IN ('pending', 'dead') THEN 0 ELSE c.lapses END,
      error = CASE WHEN r.target NOT IN ('done', 'kept') THEN coalesce(r.error, c.error) END,
      order_key = CASE WHEN r.target <> 'done' THEN c.order_key END,
      body = CASE WHEN r.target <> 'done' THEN c.body END
    FROM unnest(keys, kinds) WITH ORDINALITY k (key, kind, n)
    JOIN unnest(tokens, targets, after_ms, errors) WITH ORDINALITY r (token, target, ms, error, kind) USING (kind)
    -- With a plain = the planner may join on the token, which a whole batch shares.
    WHERE c.key = ANY (keys) AND c.key = k.key AND c.token IS NOT DISTINCT FROM r.token
    RETURNING k.n)
  SELECT ARRAY(SELECT n FROM settled) INTO held;
  IF cardinality(held) = cardinality(keys) THEN RETURN '{}'; END IF;
  RETURN ARRAY(SELECT generate_series(1, cardinality(keys)) EXCEPT SELECT unnest(held));
END $$;

CREATE FUNCTION ${s}.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'The callback of transaction() tried to commit, so its writes were rolled back. Run plain queries on tx, not an ORM''s own transaction.'
    USING ERRCODE = 'invalid_transaction_termination';
END $$;

CREATE FUNCTION ${s}.prune(most int) ${header("int", "sort")} AS $$
DECLARE moment timestamptz := clock_timestamp(); pruned int;
BEGIN
  DELETE FROM ${s}.claims WHERE key = ANY (ARRAY(
    SELECT key FROM ${s}.claims
    WHERE ${EXPIRING} AND due_at <= moment AND (status = 'done' OR due_at <= ${after(-ABANDONED_AFTER_MS)})
    ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS pruned = ROW_COUNT;
  RETURN pruned;
END $$;`;

const stateFunctions = (s: string): string => `
CREATE FUNCTION ${s}.write_state(keys text[], texts text[], checked text[], expected text[]) ${header("boolean")} AS $$
DECLARE reserved text[];
BEGIN
  IF cardinality(checked) > 0 THEN
    IF EXISTS (
      SELECT FROM unnest(checked, expected) e (key, value) WHERE e.value IS NOT NULL
      AND e.value IS DISTINCT FROM (SELECT value FROM ${s}.state WHERE key = e.key FOR UPDATE)
    ) THEN RETURN false; END IF;
    -- A missing row cannot be locked, so it is inserted.
    WITH inserted AS (
      INSERT INTO ${s}.state SELECT key, '' FROM unnest(checked, expected) e (key, value) WHERE value IS NULL
      ON CONFLICT DO NOTHING RETURNING key)
    SELECT ARRAY(SELECT key FROM inserted) INTO reserved;
    IF cardinality(reserved) < cardinality(array_positions(expected, NULL)) THEN
      DELETE FROM ${s}.state WHERE key = ANY (reserved);
      RETURN false;
    END IF;
  END IF;
  INSERT INTO ${s}.state SELECT * FROM unnest(keys, texts) w (key, value) WHERE value IS NOT NULL
  ON CONFLICT (key) DO UPDATE SET value = excluded.value;
  DELETE FROM ${s}.state WHERE key = ANY (ARRAY(SELECT key FROM unnest(keys, texts) w (key, value) WHERE value IS NULL));
  RETURN true;
END $$;`;

const insertEvents = (s: string): string =>
  `INSERT INTO ${s}.claims AS c (key, status, due_at, received_at, queue, order_key, body)
  SELECT e.key, 'pending', moment, moment, e.queue, nullif(e.order_key, ''), substring(bodies FROM e.start FOR e.size)
  FROM (SELECT split_part(line, ' ', 1), split_part(line, ' ', 2), split_part(line, ' ', 3),
          split_part(line, ' ', 4)::int, split_part(line, ' ', 5)::int
        FROM (SELECT unnest(string_to_array(events, chr(10))) AS line) lines) e (key, queue, order_key, start, size)`;

const inboxFunctions = (s: string): string => `
-- One line per event, "key queue order_key start size", and the bodies as one binary value: the cheapest
-- form to send. Duplicates are left out beforehand, as an insert would wait for a worker's lock on their row.
CREATE PROCEDURE ${s}.enqueue(events text, total int, bodies bytea) ${header("")} AS $$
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
  ON CONFLICT (key) DO UPDATE SET queue = excluded.queue, body = excluded.body, received_at = moment,
    attempts = 0, lapses = 0,
    status = CASE WHEN c.status = 'running' THEN c.status ELSE 'pending' END,
    due_at = CASE WHEN c.status = 'running' THEN c.due_at ELSE moment END,
    order_key = CASE WHEN c.status <> 'running' THEN excluded.order_key END
  WHERE CASE WHEN c.status = 'done' THEN c.due_at <= moment ELSE c.queue IS NULL END;
END $$;

-- An advisory lock per order key makes "is one running?" and what follows from it one step.
CREATE FUNCTION ${s}.take(wanted text, holder text, lease_ms float8, most int)
${header("TABLE (taken_key text, taken_attempts int, taken_lapses int, taken_body bytea)", "sort")} AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  candidate record; chosen tid[]; keyed tid[]; seen int; crowded_key text;
  met text[] := '{}'; locked text[] := '{}'; crowded text[];
BEGIN
  LOOP
    SELECT count(*), coalesce(array_agg(ctid) FILTER (WHERE order_key IS NULL), '{}'),
      array_agg(ctid) FILTER (WHERE order_key IS NOT NULL), '{}'
    INTO seen, chosen, keyed, crowded FROM (
      SELECT ctid, order_key FROM ${s}.claims
      WHERE queue = wanted AND ${OPEN} AND due_at <= moment AND (order_key IS NULL OR order_key <> ALL (met))
      ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED) due;
    EXIT WHEN seen = 0;
    FOR candidate IN
      SELECT c.* FROM unnest(keyed) k (id), LATERAL (SELECT ctid, order_key, status FROM ${s}.claims WHERE ctid = k.id OFFSET 0) c
    LOOP
      IF candidate.order_key = ANY (met) THEN
        IF candidate.order_key = ANY (locked) AND candidate.order_key <> ALL (crowded) THEN
          crowded := crowded || candidate.order_key;
        END IF;
      ELSE
        met := met || candidate.order_key;
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(${keyLock("candidate.order_key")});
        locked := locked || candidate.order_key;
        IF candidate.status = 'running'
          OR NOT EXISTS (SELECT FROM ${s}.claims WHERE order_key = candidate.order_key AND status = 'running')
        THEN chosen := chosen || candidate.ctid;
        ELSE crowded := crowded || candidate.order_key;
        END IF;
      END IF;
      -- Advisory locks share one small table with every other lock.
      EXIT WHEN cardinality(met) >= 256;
    END LOOP;
    RETURN QUERY
      UPDATE ${s}.claims SET status = 'running', token = holder, due_at = ${after("lease_ms")},
        attempts = attempts + 1, lapses = lapses + (status = 'running')::int
      WHERE ctid = ANY (chosen) RETURNING key, attempts, lapses, body;
    -- Out of the way together, so that a long line behind one key is walked once and not at every take.
    FOREACH crowded_key IN ARRAY crowded LOOP
      UPDATE ${s}.claims SET status = 'waiting', due_at = ${after(RECHECK_WAITING_MS)}
      WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM ${s}.claims WHERE order_key = crowded_key AND ${IN_LINE} AND due_at <= moment
        ORDER BY due_at LIMIT 20000 / cardinality(crowded) FOR UPDATE SKIP LOCKED));
    END LOOP;
    EXIT WHEN seen = cardinality(chosen) OR cardinality(met) >= 256;
    most := most - cardinality(chosen);
  END LOOP;
END $$;

CREATE FUNCTION ${s}.next_in_line() ${header("trigger", "sort")} AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(${keyLock("OLD.order_key")});
  UPDATE ${s}.claims SET status = 'pending', due_at = received_at WHERE ctid = (
    SELECT ctid FROM ${s}.claims WHERE order_key = OLD.order_key AND status = 'waiting'
    ORDER BY received_at LIMIT 1 FOR UPDATE SKIP LOCKED);
  RETURN NULL;
END $$;

CREATE TRIGGER next_in_line AFTER UPDATE ON ${s}.claims FOR EACH ROW
WHEN (OLD.order_key IS NOT NULL AND OLD.status IN ('running', 'pending')
  AND NEW.status NOT IN (OLD.status, 'running', 'waiting'))
EXECUTE FUNCTION ${s}.next_in_line();`;

/**
 * The SQL that sets the store up, for teams whose application may not create tables. It is safe to run
 * again, and from several places at once. The application's role then needs `USAGE` on the schema, and
 * `SELECT`, `INSERT`, `UPDATE` and `DELETE` on its tables.
 */
export function postgresSchemaSql(schema: string = DEFAULT_SCHEMA): string {
  const s = quoteSchema(schema);
  return `DO $setup$ BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('@hooks set-up ${schema}', 0));
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '${schema}' AND tablename = 'format') THEN RETURN; END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '${schema}') THEN CREATE SCHEMA ${s}; END IF;
${[tables, claimFunctions, stateFunctions, inboxFunctions].map((part) => part(s)).join("\n")}
END $setup$;
`;
}
