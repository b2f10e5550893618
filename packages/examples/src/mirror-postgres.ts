import { type BottariMirrorChange, bottariClient, bottariWebhooks } from "@hooks/bottari";
import { createInbox, createMirror } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { type FinchnodeMirrorChange, finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import pg from "pg";

export const TABLES = `
  CREATE TABLE rows (data_source_id text, id text, body json, PRIMARY KEY (data_source_id, id));
  CREATE TABLE records (subject text, category text, id text, body json, PRIMARY KEY (subject, category, id));`;

// With the data source in the key, a row that moves from one mirrored source to another is never lost.
function writeRow(change: BottariMirrorChange, tx: pg.PoolClient): Promise<unknown> {
  const key = [change.dataSourceId, change.id];
  switch (change.type) {
    case "upsert":
      return tx.query(
        "INSERT INTO rows VALUES ($1, $2, $3) ON CONFLICT (data_source_id, id) DO UPDATE SET body = $3",
        [...key, change.row],
      );
    case "delete":
      return tx.query("DELETE FROM rows WHERE data_source_id = $1 AND id = $2", key);
  }
}

function writeRecord(change: FinchnodeMirrorChange, tx: pg.PoolClient): Promise<unknown> {
  const { subject } = change;
  switch (change.type) {
    case "upsert":
      return tx.query(
        "INSERT INTO records VALUES ($1, $2, $3, $4) ON CONFLICT (subject, category, id) DO UPDATE SET body = $4",
        [subject, change.category, change.id, change.record],
      );
    case "delete": {
      const key = [subject, change.category, change.id];
      return tx.query("DELETE FROM records WHERE subject = $1 AND category = $2 AND id = $3", key);
    }
    case "reset":
    case "access_ended":
      return tx.query("DELETE FROM records WHERE subject = $1 AND category = $2", [subject, change.category]);
    case "deletion_requested":
      return tx.query("DELETE FROM records WHERE subject = $1", [subject]);
  }
}

const { env } = process;
export const pool = new pg.Pool({ connectionString: env.DATABASE_URL });
const store = postgresStore(pool);
const bottari = bottariClient({ token: env.BOTTARI_TOKEN, baseUrl: env.BOTTARI_URL });
const finchnode = finchnodeClient({ apiKey: env.FINCHNODE_API_KEY, baseUrl: env.FINCHNODE_URL });

const rows = createMirror({
  source: bottari.source({ dataSourceId: "exampleDb001" }),
  store,
  name: "rows",
  async apply(changes, tx) {
    for (const change of changes) await writeRow(change, tx);
  },
});
const charts = createMirror({
  source: finchnode.source(),
  store,
  name: "charts",
  async apply(changes, tx) {
    for (const change of changes) await writeRecord(change, tx);
  },
});

export const inboxes = {
  bottari: createInbox({ webhooks: bottariWebhooks({ secret: env.BOTTARI_WEBHOOK_SECRET }), store }),
  finchnode: createInbox({ webhooks: finchnodeWebhooks({ secret: env.FINCHNODE_WEBHOOK_SECRET }), store }),
};

export async function run(signal: AbortSignal): Promise<void> {
  await Promise.all([
    inboxes.bottari.work(rows.notify, { signal }),
    inboxes.finchnode.work(charts.notify, { signal }),
    rows.run({ signal }),
    charts.run({ signal }),
  ]);
}
