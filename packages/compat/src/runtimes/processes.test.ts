import { beforeAll, describe, expect, test } from "vitest";
import { deliverySuite } from "../frameworks/deliveries";
import { overHttp } from "../frameworks/transport";
import { expectScenario, SCENARIO_FILES } from "../scenario";
import { installed, newProject, pack, run, serve } from "../support";

const node = (major: number) => [installed(`node${major}/bin/node`)];
const DENO_PERMISSIONS = ["--allow-net=127.0.0.1", "--allow-env", "--allow-read=."];

const RUNTIMES = [
  { name: "Node 20.19", command: node(20), version: /^v20\.19\./, server: "serve-node.mjs" },
  { name: "Node 22", command: node(22), version: /^v22\./, server: "serve-node.mjs" },
  { name: "Node 24", command: node(24), version: /^v24\./, server: "serve-node.mjs" },
  {
    name: "Bun",
    command: [installed("bun/bin/bun.exe"), "--no-install"],
    version: /^1\./,
    server: "serve-bun.mjs",
  },
  {
    name: "Deno",
    command: [installed("deno/deno"), "run", ...DENO_PERMISSIONS],
    version: /^deno 2\./,
    server: "serve-deno.mjs",
  },
];

let project: string;
beforeAll(async () => {
  project = await newProject(await pack());
});

describe.each(RUNTIMES)("$name", ({ command, version, server }) => {
  test("is the runtime that it is said to be", async () => {
    expect(await run([command[0] as string, "--version"], project)).toMatch(version);
  });

  test.each(SCENARIO_FILES)("verifies, receives, catches up and mirrors in %s", (file) =>
    expectScenario([...command, file], project),
  );

  describe("as a server", () =>
    deliverySuite(async (OBSERVER_URL) =>
      overHttp(await serve([...command, server], project, { OBSERVER_URL })),
    ));
});

test.each([22, 24])("the SQLite store conforms over node:sqlite on Node %i", async (major) => {
  const report = await run([...node(major), "--test", "--test-reporter=tap", "node-sqlite.mjs"], project);
  expect(report).toMatch(/^# pass \d{2,}\n# fail 0$/m);
});
