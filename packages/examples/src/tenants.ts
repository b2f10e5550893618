import { type BottariClient, type BottariEvent, bottariWebhooks } from "@hooks/bottari";
import { createInbox, createMirrorGroup, type Inbox, type MirrorGroup } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import type pg from "pg";

export const TABLE = `CREATE TABLE rows (
  tenant text, data_source_id text, id text, body json, PRIMARY KEY (tenant, data_source_id, id))`;

/** Your own record of each customer's credentials. */
export interface Accounts {
  secretOf(tenant: string | undefined): Promise<string | undefined>;
  clientOf(tenant: string): Promise<BottariClient>;
}

export interface Tenants {
  /** Mount it at `/webhooks/bottari/<tenant>`. */
  inbox: Inbox<BottariEvent, pg.PoolClient>;
  /** Call its `add` when a customer connects a data source, and its `remove` when they leave. */
  mirrors: MirrorGroup<BottariEvent>;
  /** Call it on every replica. */
  run(signal: AbortSignal): Promise<unknown>;
}

export function mirrorTenants(pool: pg.Pool, accounts: Accounts): Tenants {
  const store = postgresStore(pool);
  const inbox = createInbox({
    store,
    scope: ({ url }) => url.pathname.split("/")[3],
    webhooks: bottariWebhooks({ secret: accounts.secretOf }),
  });
  const mirrors = createMirrorGroup({
    store,
    name: "rows",
    source: async ({ scope, id }) => (await accounts.clientOf(scope)).source({ dataSourceId: id }),
    async apply(changes, tx, { scope }) {
      for (const change of changes) {
        const key = [scope, change.dataSourceId, change.id];
        await tx.query("DELETE FROM rows WHERE tenant = $1 AND data_source_id = $2 AND id = $3", key);
        if (change.type === "upsert")
          await tx.query("INSERT INTO rows VALUES ($1, $2, $3, $4)", [...key, change.row]);
      }
    },
  });
  const run = (signal: AbortSignal): Promise<unknown> =>
    Promise.all([
      inbox.work((event, { scope }) => mirrors.notify(event, { scope }), { signal }),
      mirrors.run({ signal }),
    ]);
  return { inbox, mirrors, run };
}
