import { expect, inject, test } from "vitest";
import { faultRun } from "./fault-run.mjs";

test.for(["postgres", "sqlite"])(
  "on %s, faults lose no acknowledged event and repeat no transactional write",
  { timeout: 200_000 },
  async (kind, { skip }) => {
    skip(kind === "postgres" && !inject("postgresUrl"));
    const result = await faultRun({ kind, events: 3000, faults: 8, limitMs: 180_000 });
    expect(result).toMatchObject({ acknowledged: 3000, kills: 4, freezes: 4, lost: 0, writtenTwice: 0 });
    expect(result.duplicates).toBeGreaterThan(0);
  },
);
