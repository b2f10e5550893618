import { ABANDONED_AFTER_MS } from "../../../store/contract";
import { EXPIRING, OPEN } from "../../sql-events";
import { after, header } from "./shared";

/** Fewer keys than this are cheaper to look up one by one. */
const FEWEST_TO_SCAN = 32;

const complete = (s: string): string => `UPDATE ${s}.claims
    SET status = 'done', due_at = expiry, token = NULL, error = NULL, order_key = NULL, trace = NULL, body = NULL
    WHERE token = holder`;

export const claimRoutines = (s: string): string => `
CREATE OR REPLACE FUNCTION ${s}.claim(keys text[], tokens text[], lease_ms float8[]) ${header("text[]")} AS $$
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
-- body left in place, 'refund' is 'pending' as if the attempt had not been made, and 'split' is 'refund' with a lapse.
CREATE OR REPLACE FUNCTION ${s}.settle(spaced_keys text, kinds int[], tokens text[], targets text[], after_ms float8[], errors text[])
${header("int[]", "nestloop", "mergejoin")} AS $$
DECLARE moment timestamptz := clock_timestamp(); keys text[] := string_to_array(spaced_keys, ' '); held int[];
BEGIN
  WITH settled AS (
    UPDATE ${s}.claims c SET
      status = CASE WHEN r.target = 'kept' THEN 'done' WHEN r.target IN ('refund', 'split') THEN 'pending' ELSE r.target END,
      token = CASE WHEN r.target = 'running' THEN c.token END,
      due_at = CASE WHEN r.target IN ('refund', 'split') THEN c.received_at ELSE ${after("r.ms")} END,
      attempts = c.attempts - (r.target IN ('refund', 'split'))::int,
      lapses = CASE WHEN r.target IN ('pending', 'dead') THEN 0 WHEN r.target = 'split' THEN greatest(c.lapses, 1) ELSE c.lapses END,
      error = CASE WHEN r.target NOT IN ('done', 'kept') THEN coalesce(r.error, c.error) END,
      order_key = CASE WHEN r.target <> 'done' THEN c.order_key END,
      trace = CASE WHEN r.target <> 'done' THEN c.trace END,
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

-- Completes one holder's claims, and gives whether it held them all. With no join, it is the cheaper way to end a transaction.
CREATE OR REPLACE FUNCTION ${s}.complete_all(keys text[], holder text, after_ms float8) ${header("boolean")} AS $$
DECLARE expiry timestamptz := clock_timestamp() + after_ms * interval '1 millisecond'; first record; together int := 0; apart int := 0;
BEGIN
  -- Until they are renewed, the events of one take lie side by side in the queue's index.
  IF cardinality(keys) >= ${FEWEST_TO_SCAN} THEN
    SELECT queue, due_at INTO first FROM ${s}.claims WHERE key = keys[1];
    ${complete(s)} AND queue = first.queue AND ${OPEN} AND due_at = first.due_at AND (key IN (SELECT unnest(keys))) IS TRUE;
    GET DIAGNOSTICS together = ROW_COUNT;
  END IF;
  IF together < cardinality(keys) THEN
    ${complete(s)} AND key = ANY (keys);
    GET DIAGNOSTICS apart = ROW_COUNT;
  END IF;
  RETURN together + apart = cardinality(keys);
END $$;

-- Settles a batch with renewals or releases. Their rows may be locked by their holders' own transactions,
-- perhaps on dead connections, and must not hold up the rest. Such a lock keeps the claim as a renewal would.
CREATE OR REPLACE FUNCTION ${s}.settle_unlocked(spaced_keys text, kinds int[], tokens text[], targets text[], after_ms float8[], errors text[])
${header("int[]")} AS $$
DECLARE keys text[] := string_to_array(spaced_keys, ' '); locked int[]; renewed int[] := '{}'; skipped int;
BEGIN
  FOR tries IN 1..20 LOOP
    locked := ARRAY(
      SELECT n FROM unnest(keys, kinds) WITH ORDINALITY k (key, kind, n)
      WHERE targets[kind] NOT IN ('done', 'kept')
        AND (SELECT token = tokens[kind] FROM ${s}.claims WHERE key = k.key)
        AND (SELECT true FROM ${s}.claims WHERE key = k.key FOR UPDATE SKIP LOCKED) IS NULL);
    -- A release waits a little, since a rival's take can lock a row for a moment.
    EXIT WHEN NOT EXISTS (SELECT FROM unnest(locked) n WHERE targets[kinds[n]] <> 'running');
    PERFORM pg_sleep(0.01);
  END LOOP;
  FOREACH skipped IN ARRAY locked LOOP
    IF targets[kinds[skipped]] = 'running' THEN renewed := renewed || skipped; END IF;
    kinds[skipped] := 0;
  END LOOP;
  RETURN ARRAY(
    SELECT unnest(${s}.settle(spaced_keys, kinds, tokens, targets, after_ms, errors)) EXCEPT SELECT unnest(renewed));
END $$;

CREATE OR REPLACE FUNCTION ${s}.prune(most int) ${header("int", "sort")} AS $$
DECLARE moment timestamptz := clock_timestamp(); pruned int;
BEGIN
  DELETE FROM ${s}.claims WHERE key = ANY (ARRAY(
    SELECT key FROM ${s}.claims
    WHERE ${EXPIRING} AND due_at <= moment AND (status = 'done' OR due_at <= ${after(-ABANDONED_AFTER_MS)})
    ORDER BY due_at LIMIT most FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS pruned = ROW_COUNT;
  RETURN pruned;
END $$;`;
