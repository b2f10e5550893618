import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bottariSimulator } from "@hooks/bottari/testing";
import { virtualClock } from "@hooks/core/testing";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import Database from "better-sqlite3";
import { createApplication } from "./application";
import { tellStory } from "./story";

/** Runs the story against both simulators, on a SQLite file that is deleted afterwards. */
export async function runDemo(say: (line: string) => void, create = createApplication): Promise<boolean> {
  const clock = virtualClock();
  const unreliable = { clock, duplicateRate: 0.4, reorder: true };
  const [bottari, finchnode] = [bottariSimulator(unreliable), finchnodeSimulator(unreliable)];
  const folder = mkdtempSync(join(tmpdir(), "hooks-demo-"));
  const db = new Database(join(folder, "demo.db"));
  try {
    const application = create({
      db,
      clock,
      bottari: {
        secret: bottari.secret,
        token: bottari.token,
        dataSourceId: bottari.dataSourceId,
        baseUrl: await bottari.listen(),
      },
      finchnode: { secret: finchnode.secret, apiKey: finchnode.apiKey, baseUrl: await finchnode.listen() },
    });
    return await tellStory({ bottari, finchnode, application, db, say });
  } finally {
    await Promise.all([bottari.close(), finchnode.close()]);
    db.close();
    rmSync(folder, { recursive: true });
  }
}
