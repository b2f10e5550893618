import type { InboxHandler } from "@hooks/core";
import type { FinchnodeEvent } from "@hooks/finchnode";
import { drizzle } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";
import type { PoolClient } from "pg";

const auditLog = pgTable("audit_log", { eventId: text("event_id"), type: text("type") });

export const audit: InboxHandler<FinchnodeEvent, PoolClient> = (event, { transaction }) =>
  transaction(async (tx) => {
    // Drizzle on this client is inside the transaction already. Do not call its own `transaction`.
    await drizzle({ client: tx }).insert(auditLog).values({ eventId: event.id, type: event.type });
  });
