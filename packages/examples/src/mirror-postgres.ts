import { type BottariChange, bottariClient, bottariWebhooks } from "@hooks/bottari";
import { createInbox, createMirror } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import { type FinchnodeMirrorChange, finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import pg from "pg";

// CREATE TABLE copies (owner text, category text, id text, body json, PRIMARY KEY (owner, category, id));
async function apply(changes: (BottariChange | FinchnodeMirrorChange)[], tx: pg.PoolClient): Promise<void> {
  for (const change of changes) {
    const owner = "subject" in change ? change.subject : "bottari";
    const key = [owner, "category" in change ? change.category : "", "id" in change ? change.id : ""];
    // A change with no id drops a whole category, and one with no category a whole subject.
    await tx.query("DELETE FROM copies WHERE owner = $1 AND $2 IN ('', category) AND $3 IN ('', id)", key);
    if (change.type !== "upsert") continue;
    const body = "row" in change ? change.row : change.record;
    await tx.query("INSERT INTO copies VALUES ($1, $2, $3, $4)", [...key, body]);
  }
}

const { env } = process;
export const pool = new pg.Pool({ connectionString: env.DATABASE_URL });
const store = postgresStore(pool);
const bottari = bottariClient({ token: env.BOTTARI_TOKEN, baseUrl: env.BOTTARI_URL });
const finchnode = finchnodeClient({ apiKey: env.FINCHNODE_API_KEY, baseUrl: env.FINCHNODE_URL });
const source = bottari.source({ dataSourceId: "exampleDb001" });
const rows = createMirror({ source, store, name: "rows", apply });
const charts = createMirror({ source: finchnode.source(), store, name: "charts", apply });

export const inboxes = {
  bottari: createInbox({ webhooks: bottariWebhooks({ secret: env.BOTTARI_WEBHOOK_SECRET }), store }),
  finchnode: createInbox({ webhooks: finchnodeWebhooks({ secret: env.FINCHNODE_WEBHOOK_SECRET }), store }),
};

export async function run(signal: AbortSignal): Promise<void> {
  await Promise.all([
    inboxes.bottari.work(rows.notify, { signal }),
    inboxes.finchnode.work(charts.notify, { signal }),
    ...[rows, charts].map((mirror) => mirror.run({ signal })),
  ]);
}
