import { EXPIRING, OPEN, SET_ASIDE } from "../sql-events";

/** Repeated word for word by the queries that use its index. */
export const IN_LINE = "status IN ('pending', 'waiting')";

// `waiting` is pending behind a running event with the same order key. `due_at` is the end of the lease,
// the next attempt, or the expiry of a completed id.
const create = (s: string): string => `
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
CREATE INDEX claims_key_due ON ${s}.claims (order_key, due_at) WHERE order_key IS NOT NULL AND ${IN_LINE};
CREATE INDEX claims_key_line ON ${s}.claims (order_key, received_at) WHERE status = 'waiting';
CREATE TABLE ${s}.state (key text COLLATE "C" PRIMARY KEY, value text NOT NULL);
CREATE TABLE ${s}.format (version int NOT NULL);
INSERT INTO ${s}.format VALUES (1);`;

// No row is rewritten, and each index costs one read of the table. A batch runs several events of one key, so
// the index of running keys is no longer unique.
const addTenantsAndTraces = (s: string): string => `
ALTER TABLE ${s}.claims ADD IF NOT EXISTS tenant text COLLATE "C", ADD IF NOT EXISTS trace text;
CREATE INDEX IF NOT EXISTS claims_tenant ON ${s}.claims (queue, tenant, due_at) WHERE ${OPEN} AND tenant IS NOT NULL;
CREATE INDEX IF NOT EXISTS claims_key_running ON ${s}.claims (order_key)
WHERE order_key IS NOT NULL AND status = 'running';
DROP INDEX IF EXISTS ${s}.claims_key_holder;
ALTER TABLE ${s}.format ADD IF NOT EXISTS tables int NOT NULL DEFAULT 1, ADD IF NOT EXISTS routines int NOT NULL DEFAULT 1;`;

/** Each takes the tables to the next version, and must leave them usable by the release before. */
export const TABLE_MIGRATIONS: readonly ((quotedSchema: string) => string)[] = [create, addTenantsAndTraces];
