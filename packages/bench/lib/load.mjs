import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { startChild } from "./child.mjs";
import { measured } from "./measure.mjs";

const generator = startChild("load-process.mjs");

/** Serves `listener` on loopback and loads it. Every answer must have the status `expect`. */
export async function load(listener, { expect = 200, ms = 60_000, ...plan }) {
  // An idle connection must outlast the signing and connecting of the others.
  const server = createServer({ keepAliveTimeout: 60_000 }, listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  await generator.ask({ ...plan, connections: 0 });
  const result = await measured(() => generator.ask({ ...plan, ms, port: server.address().port }));
  server.close();
  assert.deepEqual(result.statuses, { [expect]: result.answered });
  return result;
}
