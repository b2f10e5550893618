import { CLAIM_LOST, NEEDS_TRANSACTION } from "../errors";
import { header, READ_COMMITTED } from "./shared";

export const transactionRoutines = (s: string): string => `
-- Guards the statements that would be wrong in silence on a standby, or with an old snapshot.
CREATE OR REPLACE FUNCTION ${s}.assert_current() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF pg_is_in_recovery() THEN RAISE 'The store cannot read from a standby.' USING ERRCODE = 'read_only_sql_transaction'; END IF;
  IF NOT ${READ_COMMITTED} THEN RAISE 'The store needs read committed.' USING ERRCODE = '${NEEDS_TRANSACTION}'; END IF;
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION ${s}.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'The callback of transaction() tried to commit, so its writes were rolled back. To use an ORM, give the store its driver.'
    USING ERRCODE = 'invalid_transaction_termination';
END $$;

CREATE OR REPLACE FUNCTION ${s}.lock_claims(keys text[]) ${header("void")} AS $$
BEGIN
  PERFORM FROM ${s}.claims WHERE key = ANY (keys) FOR UPDATE;
END $$;

CREATE OR REPLACE PROCEDURE ${s}.open_transaction(marker int8, lock_ms text, idle_ms text, spaced_keys text) LANGUAGE plpgsql AS $$
BEGIN
  -- The lock lets other connections see that this transaction is still open.
  PERFORM set_config('lock_timeout', lock_ms, true), set_config('idle_in_transaction_session_timeout', idle_ms, true),
    pg_advisory_xact_lock(marker);
  -- A held cursor runs at commit unless it is closed first, so the callback cannot commit without the completion.
  EXECUTE 'DECLARE hooks_guard CURSOR WITH HOLD FOR SELECT ${s}.refuse_commit()';
  -- At a stricter level, a renewal during the callback would fail the completion. Renewals skip locked rows.
  IF NOT ${READ_COMMITTED} THEN PERFORM ${s}.lock_claims(string_to_array(spaced_keys, ' ')); END IF;
END $$;

CREATE OR REPLACE PROCEDURE ${s}.close_transaction(spaced_keys text, kinds int[], tokens text[], targets text[],
  after_ms float8[], errors text[], state_keys text[], state_values text[]) LANGUAGE plpgsql AS $$
DECLARE is_held boolean;
BEGIN
  -- This fails if the callback rolled back, which took the cursor along.
  EXECUTE 'CLOSE hooks_guard';
  IF targets = '{done}' THEN is_held := ${s}.complete_all(string_to_array(spaced_keys, ' '), tokens[1], after_ms[1]);
  ELSE is_held := ${s}.settle(spaced_keys, kinds, tokens, targets, after_ms, errors) = '{}';
  END IF;
  IF NOT is_held THEN RAISE 'Another holder has the claim.' USING ERRCODE = '${CLAIM_LOST}'; END IF;
  IF state_keys <> '{}' THEN PERFORM ${s}.write_state(state_keys, state_values, '{}', '{}'); END IF;
END $$;

-- Ends the connection of a transaction that has waited this long for the rest of a statement.
CREATE OR REPLACE FUNCTION ${s}.end_if_paused(marker int8, idle_ms float8) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::int8 << 32) + objid::int8 = marker
    AND state = 'active' AND wait_event = 'ClientRead' AND query !~* '^\\s*copy'
    AND query_start <= clock_timestamp() - idle_ms * interval '1 millisecond';
  RETURN FOUND;
END $$;

-- For a commit whose reply was lost. It waits for that transaction to end.
CREATE OR REPLACE FUNCTION ${s}.were_completed(marker int8, keys text[]) ${header("boolean")} AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(marker);
  RETURN (SELECT count(*) = cardinality(keys) FROM ${s}.claims WHERE key = ANY (keys) AND status = 'done');
END $$;`;
