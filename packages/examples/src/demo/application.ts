import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { bottariClient, bottariWebhooks } from "@hooks/bottari";
import { type Clock, createInbox, createMirror } from "@hooks/core";
import { toNodeHandler } from "@hooks/core/node";
import { sqliteStore } from "@hooks/core/sqlite";
import { finchnodeClient, finchnodeWebhooks } from "@hooks/finchnode";
import type { Database } from "better-sqlite3";

export interface Settings {
  db: Database;
  clock: Clock;
  bottari: { secret: string; token: string; baseUrl: string; dataSourceId: string };
  finchnode: { secret: string; apiKey: string; baseUrl: string };
}

export interface Application {
  /** Starts serving, on the same port each time, and gives the origin. */
  start(): Promise<string>;
  stop(): Promise<void>;
  /** Works off both inboxes and lets both mirrors make a pass. A server would call `work` and `run` instead. */
  work(): Promise<{ events: number; changes: number }>;
}

/** An application as a team would write it: an inbox and a mirror for each provider, on one SQLite file. */
export function createApplication({ db, clock, bottari, finchnode }: Settings): Application {
  db.exec(`CREATE TABLE rows (id TEXT PRIMARY KEY, json TEXT);
    CREATE TABLE records (subject TEXT, category TEXT, id TEXT, json TEXT, PRIMARY KEY (subject, category, id))`);
  const store = sqliteStore(db);
  const { now } = clock;

  const rows = createMirror({
    source: bottariClient({ token: bottari.token, baseUrl: bottari.baseUrl, clock }).source({
      dataSourceId: bottari.dataSourceId,
    }),
    store,
    name: "rows",
    now,
    apply(changes, tx) {
      for (const change of changes) {
        if (change.type === "delete") tx.prepare("DELETE FROM rows WHERE id = ?").run(change.id);
        else tx.prepare("REPLACE INTO rows VALUES (?, ?)").run(change.id, JSON.stringify(change.row));
      }
    },
  });

  const records = createMirror({
    source: finchnodeClient({ apiKey: finchnode.apiKey, baseUrl: finchnode.baseUrl, clock }).source(),
    store,
    name: "records",
    now,
    apply(changes, tx) {
      for (const change of changes) {
        const { subject } = change;
        if (change.type === "upsert") {
          const json = JSON.stringify(change.record);
          tx.prepare("REPLACE INTO records VALUES (?, ?, ?, ?)").run(
            subject,
            change.category,
            change.id,
            json,
          );
        } else if (change.type === "delete") {
          tx.prepare("DELETE FROM records WHERE (subject, category, id) = (?, ?, ?)").run(
            subject,
            change.category,
            change.id,
          );
        } else if (change.type === "deletion_requested") {
          tx.prepare("DELETE FROM records WHERE subject = ?").run(subject);
        } else {
          tx.prepare("DELETE FROM records WHERE subject = ? AND category = ?").run(subject, change.category);
        }
      }
    },
  });

  const bottariInbox = createInbox({ webhooks: bottariWebhooks({ secret: bottari.secret }), store });
  const finchnodeInbox = createInbox({
    webhooks: finchnodeWebhooks({ secret: finchnode.secret, now }),
    store,
  });
  const [toBottari, toFinchnode] = [toNodeHandler(bottariInbox), toNodeHandler(finchnodeInbox)];
  const server = createServer((request, response) =>
    (request.url === "/bottari" ? toBottari : toFinchnode)(request, response),
  );
  let port = 0;

  return {
    async start() {
      await once(server.listen(port, "127.0.0.1"), "listening");
      port = (server.address() as AddressInfo).port;
      return `http://127.0.0.1:${port}`;
    },
    async stop() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
    async work() {
      const drains = [await bottariInbox.drain(rows.notify), await finchnodeInbox.drain(records.notify)];
      const passes = [await rows.sync(), await records.sync()];
      return {
        events: drains.reduce((sum, { handled }) => sum + handled, 0),
        changes: passes.reduce((sum, { applied }) => sum + applied, 0),
      };
    },
  };
}
