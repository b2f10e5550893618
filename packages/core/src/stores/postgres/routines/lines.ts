import { RECHECK_WAITING_MS } from "../../../store/contract";
import { IN_LINE } from "../tables";
import { after, header, READ_COMMITTED } from "./shared";

// A line is the unfinished events of one order key. An advisory lock per line makes "is one running?" and
// what follows from it one step. A take only ever tries for locks, so those who wait for it cannot deadlock.
const lockOf = (orderKey: string): string => `hashtextextended(${orderKey}, 0)`;

const wakeOldest = (s: string, lock: string): string => `
    SELECT key INTO oldest FROM ${s}.claims WHERE order_key = line AND status = 'waiting'
    ORDER BY received_at LIMIT 1 ${lock};
    IF FOUND THEN UPDATE ${s}.claims SET status = 'pending', due_at = received_at WHERE key = oldest; END IF;`;

export const lineRoutines = (s: string): string => `
-- Locks and gives the rows that may start now. None if the line is running, and NULL if a rival is at it.
CREATE OR REPLACE FUNCTION ${s}.front_of_line(line text, most int, moment timestamptz) ${header("tid[]")} AS $$
DECLARE front tid[]; all_lapsed boolean; lockable int;
BEGIN
  IF NOT pg_try_advisory_xact_lock(${lockOf("line")}) THEN RETURN NULL; END IF;
  SELECT array_agg(ctid ORDER BY received_at), bool_and(due_at <= moment) INTO front, all_lapsed
  FROM ${s}.claims WHERE order_key = line AND status = 'running';
  IF NOT all_lapsed THEN RETURN '{}'; END IF;
  IF front IS NULL THEN
    front := ARRAY(
      SELECT ctid FROM (
        (SELECT ctid, received_at FROM ${s}.claims WHERE order_key = line AND status = 'waiting'
         ORDER BY received_at LIMIT most)
        UNION ALL
        (SELECT ctid, received_at FROM ${s}.claims
         WHERE order_key = line AND ${IN_LINE} AND status = 'pending' AND due_at <= moment ORDER BY due_at LIMIT most)
      ) oldest ORDER BY received_at LIMIT most);
  END IF;
  SELECT count(*) INTO lockable
  FROM (SELECT order_key FROM ${s}.claims WHERE ctid = ANY (front) FOR UPDATE SKIP LOCKED) locked
  WHERE order_key IS NOT DISTINCT FROM line;
  RETURN CASE WHEN lockable > 0 AND lockable = cardinality(front) THEN front[1:most] END;
END $$;

-- Moves running lines out of the way, so that a long one is walked once and not at every take.
CREATE OR REPLACE PROCEDURE ${s}.park_lines(lines text[], moment timestamptz) ${header("", "sort")} AS $$
DECLARE line text;
BEGIN
  FOREACH line IN ARRAY lines LOOP
    UPDATE ${s}.claims SET status = 'waiting', due_at = ${after(RECHECK_WAITING_MS)}
    WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${s}.claims WHERE order_key = line AND ${IN_LINE} AND due_at <= moment
      ORDER BY due_at LIMIT 20000 / cardinality(lines) FOR UPDATE SKIP LOCKED));
  END LOOP;
END $$;

-- Gives whether an event was waiting.
CREATE OR REPLACE FUNCTION ${s}.wake_line(line text) ${header("boolean", "sort")} AS $$
DECLARE oldest text;
BEGIN
  PERFORM pg_advisory_xact_lock(${lockOf("line")});
  IF ${READ_COMMITTED} THEN
    -- It waits for the row: a take can hold a lock on one that it then finds it has no use for.
    ${wakeOldest(s, "FOR UPDATE")}
  ELSE
    -- The user's snapshot may be older than the line. What is missed here, wake_stranded finds.
    BEGIN
      ${wakeOldest(s, "FOR UPDATE")}
    EXCEPTION WHEN serialization_failure THEN
    END;
  END IF;
  RETURN oldest IS NOT NULL;
END $$;

-- A batch ends many events of a line, and one wake-up is enough. So the transaction lists the lines that it has woken.
CREATE OR REPLACE FUNCTION ${s}.next_in_line() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE woken text := coalesce(current_setting('hooks.woken', true), ''); mark text := concat('(', ${lockOf("OLD.order_key")}, ')');
BEGIN
  IF strpos(woken, mark) > 0 THEN RETURN NULL; END IF;
  IF ${s}.wake_line(OLD.order_key) THEN woken := set_config('hooks.woken', woken || mark, true); END IF;
  RETURN NULL;
END $$;

-- Restarts the lines of one queue in which nothing runs, whatever left them so.
CREATE OR REPLACE PROCEDURE ${s}.wake_stranded(wanted text) ${header("", "sort")} AS $$
DECLARE line text := wanted || '/'; oldest text;
BEGIN
  FOR visited IN 1..1000 LOOP
    SELECT order_key INTO line FROM ${s}.claims
    WHERE status = 'waiting' AND order_key > line AND order_key < wanted || '0' ORDER BY order_key LIMIT 1;
    EXIT WHEN NOT FOUND;
    CONTINUE WHEN EXISTS (SELECT FROM ${s}.claims WHERE order_key = line AND status = 'running');
    ${wakeOldest(s, "FOR UPDATE SKIP LOCKED")}
  END LOOP;
END $$;

IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '${s}.claims'::regclass AND tgname = 'next_in_line') THEN
  CREATE TRIGGER next_in_line AFTER UPDATE ON ${s}.claims FOR EACH ROW
  WHEN (OLD.order_key IS NOT NULL AND OLD.status IN ('running', 'pending')
    AND NEW.status NOT IN (OLD.status, 'running', 'waiting'))
  EXECUTE FUNCTION ${s}.next_in_line();
END IF;`;
