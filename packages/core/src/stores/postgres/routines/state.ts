import { header } from "./shared";

export const stateRoutines = (s: string): string => `
CREATE OR REPLACE FUNCTION ${s}.write_state(keys text[], texts text[], checked text[], expected text[]) ${header("boolean")} AS $$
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
