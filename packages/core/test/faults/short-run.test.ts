import { expect, inject, test } from "vitest";
import { failuresOf, faultRun } from "./fault-run.mjs";

test.for(["postgres", "sqlite"])(
  "on %s, an upgrade and faults lose no event, repeat no write, and keep no due event waiting",
  { timeout: 260_000 },
  async (kind, { skip }) => {
    skip(kind === "postgres" && !inject("postgresUrl"));
    const result = await faultRun({ kind, events: 6000, rounds: 1, limitMs: 240_000 });
    expect(failuresOf(result), JSON.stringify(result)).toEqual([]);
    expect(result.acknowledged).toBeGreaterThanOrEqual(6000);
    expect(result.keyedAttempts).toBeGreaterThan(4000);
    expect(result.duplicates).toBeGreaterThan(0);
  },
);
