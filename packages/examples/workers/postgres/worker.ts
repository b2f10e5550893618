import { type BottariChange, bottariClient, bottariWebhooks } from "@hooks/bottari";
import { createInbox, createMirror } from "@hooks/core";
import { postgresStore } from "@hooks/core/postgres";
import pg from "pg";

interface Env {
  HYPERDRIVE: Hyperdrive;
  BOTTARI_TOKEN: string;
  BOTTARI_WEBHOOK_SECRET: string;
  BOTTARI_DATA_SOURCE_ID: string;
  BOTTARI_URL?: string;
}

// CREATE TABLE tasks (id text PRIMARY KEY, body json NOT NULL);
async function apply(changes: BottariChange[], tx: pg.PoolClient): Promise<void> {
  for (const change of changes) {
    if (change.type === "delete") {
      await tx.query("DELETE FROM tasks WHERE id = $1", [change.id]);
    } else {
      const upsert = "INSERT INTO tasks VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET body = excluded.body";
      await tx.query(upsert, [change.id, change.row]);
    }
  }
}

/** A connection belongs to the invocation that opened it, so each invocation has a pool of its own. */
function open(env: Env) {
  const pool = new pg.Pool({ connectionString: env.HYPERDRIVE.connectionString, max: 4 });
  const store = postgresStore(pool);
  const inbox = createInbox({ webhooks: bottariWebhooks({ secret: env.BOTTARI_WEBHOOK_SECRET }), store });
  return { store, inbox, close: () => inbox.close().then(() => pool.end()) };
}

export default {
  fetch(request, env, ctx) {
    const { inbox, close } = open(env);
    return inbox.fetch(request).finally(() => ctx.waitUntil(close()));
  },

  async scheduled(_controller, env, ctx) {
    const { store, inbox, close } = open(env);
    const bottari = bottariClient({ token: env.BOTTARI_TOKEN, baseUrl: env.BOTTARI_URL });
    const source = bottari.source({ dataSourceId: env.BOTTARI_DATA_SOURCE_ID });
    const mirror = createMirror({ source, store, name: "tasks", apply });
    try {
      await inbox.drain(mirror.notify, { budgetMs: 15_000 });
      if ((await mirror.status()).nextDueAt <= new Date()) await mirror.sync({ budgetMs: 35_000 });
    } finally {
      ctx.waitUntil(close());
    }
  },
} satisfies ExportedHandler<Env>;
