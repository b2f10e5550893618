import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { until } from "../../core/test/support/provider";
import { freePort } from "../../core/test/support/servers.mjs";

const root = new URL("../../../", import.meta.url);

test("the README's receiver runs as it stands, and handles an event once", async () => {
  const folder = mkdtempSync(join(tmpdir(), "hooks-readme-"));
  symlinkSync(new URL("node_modules", root), join(folder, "node_modules"), "junction");
  writeFileSync(
    join(folder, "server.mjs"),
    /```ts\n(.*?)```/s.exec(readFileSync(new URL("README.md", root), "utf8"))[1],
  );
  const finchnode = finchnodeSimulator({ duplicateRate: 1 });
  const port = await freePort();
  const env = { PORT: `${port}`, FINCHNODE_WEBHOOK_SECRET: finchnode.secret };
  const server = spawn(process.execPath, ["server.mjs"], { cwd: folder, env, stdio: "ignore" });
  const exited = once(server, "exit");
  onTestFinished(async () => {
    server.kill();
    await exited;
    rmSync(folder, { recursive: true });
  });
  const url = `http://127.0.0.1:${port}/`;
  await until(async () => expect((await fetch(url)).status).toBe(405));

  finchnode.deliverTo(url);
  const grant = finchnode.grantConsent();
  finchnode.revokeConsent(grant);
  await finchnode.settle();
  expect(finchnode.deliveries.flatMap(({ answers }) => answers)).toEqual([200, 200, 200, 200]);
  const db = new Database(join(folder, "app.db"));
  expect(db.prepare("SELECT subject FROM revocations").pluck().all()).toEqual([grant.subject]);
  db.close();
});
