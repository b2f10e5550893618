import type { Observer } from "@hooks/core";
import type { Pool } from "pg";

export const CREATE_AUDIT_TABLE = `
  CREATE TABLE IF NOT EXISTS webhook_audit (
    seq bigserial PRIMARY KEY, at timestamptz, scope text, event_id text, what text, fact json
  );
  CREATE INDEX IF NOT EXISTS webhook_audit_event ON webhook_audit (event_id)`;

/** Give it a pool of its own with `max: 1`, which keeps the rows in order and never delays an answer. */
export function auditTo(pool: Pool): Observer {
  return {
    async onFact(fact) {
      // Only verified events have an id, so strangers cannot fill the table.
      if (!("eventId" in fact) || fact.eventId === undefined) return;
      const insert =
        "INSERT INTO webhook_audit (at, scope, event_id, what, fact) VALUES ($1, $2, $3, $4, $5)";
      await pool.query(insert, [new Date(), fact.scope, fact.eventId, fact.type, fact]);
    },
  };
}
