import { DurableObject } from "cloudflare:workers";
import { createInbox, createMirror, type Inbox, type Mirror } from "@hooks/core";
import { fromDurableObject, sqliteStore } from "@hooks/core/sqlite";
import {
  type FinchnodeEvent,
  type FinchnodeMirrorChange,
  finchnodeClient,
  finchnodeWebhooks,
} from "@hooks/finchnode";

interface Env {
  CHARTS: DurableObjectNamespace<Charts>;
  FINCHNODE_API_KEY: string;
  FINCHNODE_WEBHOOK_SECRET: string;
  FINCHNODE_URL?: string;
}

function apply(changes: FinchnodeMirrorChange[], sql: SqlStorage): void {
  for (const change of changes) {
    const { subject } = change;
    switch (change.type) {
      case "upsert":
        sql.exec(
          "REPLACE INTO records VALUES (?, ?, ?, ?)",
          subject,
          change.category,
          change.id,
          JSON.stringify(change.record),
        );
        break;
      case "delete":
        sql.exec(
          "DELETE FROM records WHERE subject = ? AND category = ? AND id = ?",
          subject,
          change.category,
          change.id,
        );
        break;
      case "reset":
      case "access_ended":
        sql.exec("DELETE FROM records WHERE subject = ? AND category = ?", subject, change.category);
        break;
      case "deletion_requested":
        sql.exec("DELETE FROM records WHERE subject = ?", subject);
    }
  }
}

export class Charts extends DurableObject<Env> {
  readonly #inbox: Inbox<FinchnodeEvent, SqlStorage>;
  readonly #mirror: Mirror<FinchnodeEvent>;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.storage.sql.exec(
      "CREATE TABLE IF NOT EXISTS records (subject TEXT, category TEXT, id TEXT, body TEXT, PRIMARY KEY (subject, category, id))",
    );
    const store = sqliteStore(fromDurableObject(ctx.storage));
    const finchnode = finchnodeClient({ apiKey: env.FINCHNODE_API_KEY, baseUrl: env.FINCHNODE_URL });
    this.#inbox = createInbox({
      webhooks: finchnodeWebhooks({ secret: env.FINCHNODE_WEBHOOK_SECRET }),
      store,
    });
    this.#mirror = createMirror({ source: finchnode.source(), store, name: "charts", apply });
  }

  override async fetch(request: Request): Promise<Response> {
    const response = await this.#inbox.fetch(request);
    if (response.ok) await this.wakeBy(Date.now());
    return response;
  }

  override async alarm(): Promise<void> {
    // Set first, so that there is a next time even if this one throws.
    await this.wakeBy(Date.now() + 60_000);
    const { more } = await this.#inbox.drain(this.#mirror.notify, { budgetMs: 10_000 });
    let { nextDueAt } = await this.#mirror.status();
    if (nextDueAt <= new Date()) ({ nextDueAt } = await this.#mirror.sync({ budgetMs: 20_000 }));
    await this.wakeBy(more ? Date.now() : nextDueAt.getTime());
  }

  /** An object has one alarm, so a later time must not replace an earlier one. */
  async wakeBy(time: number): Promise<void> {
    const alarm = await this.ctx.storage.getAlarm();
    if (alarm === null || time < alarm) await this.ctx.storage.setAlarm(time);
  }

  /** For the rest of your application. */
  recordsOf(subject: string): { category: string; id: string; body: string }[] {
    const query = "SELECT category, id, body FROM records WHERE subject = ?";
    return this.ctx.storage.sql
      .exec<{ category: string; id: string; body: string }>(query, subject)
      .toArray();
  }
}

export default {
  fetch: (request, env) => env.CHARTS.getByName("charts").fetch(request),
  // Starts the first load, without waiting for a delivery.
  scheduled: (_controller, env) => env.CHARTS.getByName("charts").wakeBy(Date.now()),
} satisfies ExportedHandler<Env>;
