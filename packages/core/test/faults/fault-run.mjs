// Delivers events with duplicates to several replicas while they are killed and frozen and the database
// is crashed, and then counts each event's transactional writes.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { seededRandom } from "@hooks/core/testing";
import Database from "better-sqlite3";
import pg from "pg";
import { request } from "undici";
import { signed } from "../support/acme.mjs";
import { startReplica } from "../support/processes.mjs";
import { startPostgres } from "../support/servers.mjs";

const LEASE_MS = 600;
const SENDERS = 32;

async function postgres() {
  const server = await startPostgres();
  const pool = new pg.Pool({ connectionString: server.url }).on("error", () => {});
  await pool.query("CREATE SCHEMA app; CREATE TABLE app.effects (id text)");
  return {
    replicas: 3,
    config: { kind: "postgres", url: server.url, schema: "app", idleTimeoutMs: 1000 },
    claims: "app.claims",
    effects: "app.effects",
    query: async (sql) => (await pool.query(sql)).rows,
    crash: () => server.crash().then(server.start),
    close: () => pool.end().then(server.stop),
  };
}

function sqlite() {
  const folder = mkdtempSync(join(tmpdir(), "hooks-"));
  const file = join(folder, "faults.db");
  const db = new Database(file);
  db.exec("CREATE TABLE effects (id TEXT)");
  return {
    replicas: 2,
    config: { kind: "sqlite", file },
    claims: "hooks_claims",
    effects: "effects",
    query: async (sql) => db.prepare(sql).all(),
    close() {
      db.close();
      rmSync(folder, { recursive: true });
    },
  };
}

export async function faultRun({ kind, events, faults, seed = 1, limitMs }) {
  const database = await { postgres, sqlite }[kind]();
  const random = seededRandom(seed);
  const giveUpAt = Date.now() + limitMs;
  const start = () =>
    startReplica({ database: database.config, mode: "inbox", work: true, options: { leaseMs: LEASE_MS } });
  const replicas = await Promise.all(Array.from({ length: database.replicas }, start));
  const pick = () => Math.floor(random() * replicas.length);
  const tally = { acknowledged: 0, duplicates: 0, kills: 0, freezes: 0, databaseCrashes: 0 };
  let next = 0;
  let allowed = 0;

  async function until(condition) {
    while (!(await condition())) {
      if (Date.now() > giveUpAt) throw new Error(`The run did not end in time: ${JSON.stringify(tally)}`);
      await sleep(10);
    }
  }

  async function post(event) {
    try {
      const answer = await request(replicas[pick()].url, {
        ...signed(event),
        signal: AbortSignal.timeout(2000),
      });
      await answer.body.dump();
      return answer.statusCode === 200;
    } catch {
      return false;
    }
  }

  // Like a provider, it stops at the first 2xx, so an event that is lost after that stays lost.
  async function send() {
    for (let n = next++; n < events; n = next++) {
      await until(() => n < allowed);
      const event = {
        id: `e${n}`,
        key: n % 4 === 0 ? `k${n % 200}` : undefined,
        workMs: n % 50 === 0 ? 20 : 0,
      };
      const duplicate = random() < 0.2 && post({ ...event, copy: true });
      await until(() => post(event));
      tally.acknowledged++;
      if (await duplicate) tally.duplicates++;
    }
  }

  // Each fault strikes in the middle of its own share of the traffic.
  async function injectFaults() {
    const share = Math.ceil(events / faults);
    for (let fault = 0; fault < faults; fault++) {
      allowed += share;
      await until(() => tally.acknowledged >= Math.min(allowed - share / 2, events));
      const index = pick();
      if (database.crash && fault % 10 === 3) {
        tally.databaseCrashes++;
        await database.crash();
      }
      if (fault % 2 === 0) {
        tally.kills++;
        await replicas[index].kill();
        replicas[index] = await start();
      } else {
        tally.freezes++;
        replicas[index].signal("SIGSTOP");
        await sleep(LEASE_MS * (0.5 + 2 * random()));
        replicas[index].signal("SIGCONT");
      }
    }
  }

  const count = async (from) => Number((await database.query(`SELECT count(*) AS n FROM ${from}`))[0].n);
  try {
    await Promise.all([injectFaults(), ...Array.from({ length: SENDERS }, send)]);
    await until(async () => {
      await sleep(200);
      return (await count(`${database.claims} WHERE status IN ('pending', 'running', 'waiting')`)) === 0;
    });
    const distinct = await count(`(SELECT DISTINCT id FROM ${database.effects}) ids`);
    return {
      ...tally,
      takenOver: await count(`${database.claims} WHERE lapses > 0`),
      lost: tally.acknowledged - distinct,
      writtenTwice: (await count(database.effects)) - distinct,
    };
  } finally {
    await Promise.all(replicas.map((replica) => replica.kill()));
    await database.close();
  }
}
