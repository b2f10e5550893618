// Both catch-ups, with a saved position. The simulator runs in this process and is in the cost.
import assert from "node:assert/strict";
import { memoryStore } from "@hooks/core";
import { tenfold, timed } from "../../lib/measure.mjs";
import { SOURCES } from "../../lib/sources.mjs";

export default async function () {
  const shapes = [
    ["Bottari", "a row a minute", () => ({})],
    ["Bottari", "500 rows a minute", () => ({ perMinute: 500 })],
    ["Bottari", "all in one minute", (count) => ({ perMinute: count })],
    ["FinchNode", "20 records a subject", () => ({})],
    ["FinchNode", "all of one subject", (count) => ({ perSubject: count })],
  ];
  const rows = [];
  for (const [provider, name, shapeFor] of shapes) {
    // 9,000 rows in one minute are still under Bottari's result cap.
    const row = await tenfold(`${provider} \`catchUp\`, ${name}`, "item", 900, async (count) => {
      const changes = SOURCES[provider](count, shapeFor(count)).catchUp({
        store: memoryStore(),
        name: "bench",
      });
      const ids = new Set();
      const cost = await timed(count, async () => {
        for await (const { type, id } of changes) if (type === "upsert") ids.add(id);
      });
      assert.equal(ids.size, count);
      return cost;
    });
    rows.push(row);
  }
  return rows;
}
