import { expect, inject, test } from "vitest";
import { groupRun } from "./group-run.mjs";

test.skipIf(!inject("postgresUrl"))(
  "a group with `send` leaves every target equal to its source, under kills and a failing target",
  { timeout: 260_000 },
  async () => {
    const result = await groupRun({ tenantCount: 6, rounds: 1, limitMs: 240_000 });
    expect(result.wrong, JSON.stringify(result)).toEqual([]);
    expect(Math.min(result.refused, result.takenInPart, result.repliesLost)).toBeGreaterThan(0);
    expect(result.rows).toBeGreaterThan(500);
  },
);
