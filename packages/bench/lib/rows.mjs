import assert from "node:assert/strict";
import { bottariClient } from "@hooks/bottari";
import { startChild } from "./child.mjs";
import { timed } from "./measure.mjs";

const server = startChild("rows-process.mjs");

/** Serves `total` rows from another process, and gives the origin. */
export const serveRows = (total, cached) => server.ask({ total, cached });

export const catchUpFrom = (origin, position) =>
  bottariClient({ token: "token", baseUrl: `${origin}/v1` }).catchUp({
    dataSourceId: "rows",
    since: new Date(0),
    ...position,
  });

/** The cost of reading `total` rows, which must come once each and in order. */
export async function readRows(rows, total, everyHundred) {
  let seen = 0;
  const cost = await timed(total, async () => {
    for await (const { id } of rows) {
      if (id !== `row-${seen++}`) assert.fail(`Row ${seen} is ${id}.`);
      if (seen % 100 === 0) everyHundred?.();
    }
  });
  assert.equal(seen, total);
  return cost;
}
