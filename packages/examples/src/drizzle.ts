import { createInbox, type Endpoint, permanent } from "@hooks/core";
import { fromDrizzle, postgresStore } from "@hooks/core/postgres";
import { finchnodeWebhooks } from "@hooks/finchnode";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";

const alerts = pgTable("alerts", { subject: text("subject") });

export function alertOnFailedSyncs(db: NodePgDatabase, secret: string): Endpoint {
  const inbox = createInbox({
    webhooks: finchnodeWebhooks({ secret }),
    store: postgresStore(fromDrizzle(db)),
    key: (event) => (event.type === "unrecognized" ? undefined : event.data.subject),
  });
  void inbox.work(async (event, { transaction }) => {
    if (event.type !== "sync.failed") return;
    const { subject } = event.data;
    if (subject === null) throw permanent(new Error("No subject to alert"));
    await transaction((tx) => tx.insert(alerts).values({ subject }));
  });
  return inbox;
}
