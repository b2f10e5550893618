import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../../core/test/support/servers.mjs";
import { deliverySuite } from "../frameworks/deliveries";
import { overHttp } from "../frameworks/transport";
import { expectScenario, SCENARIO_FILES } from "../scenario";
import { installed, newProject, pack, ROOT, readJson, run, serve } from "../support";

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
  project = await newProject([
    ...(await pack()),
    `pg@${readJson(ROOT, "node_modules/pg/package.json").version}`,
  ]);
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

test("on Bun, the stores conform over bun:sqlite and pg, and refuse Bun.SQL", async () => {
  const server = await startPostgres();
  onTestFinished(server.stop);
  const report = ["--reporter=junit", "--reporter-outfile=bun.xml"];
  const command = [
    installed("bun/bin/bun.exe"),
    "test",
    "--timeout=60000",
    ...report,
    "./bun-stores.test.mjs",
  ];
  await run(command, project, { POSTGRES_URL: server.url });
  expect(readFileSync(join(project, "bun.xml"), "utf8")).toMatch(
    /<testsuites [^>]*tests="\d{2,}" [^>]*failures="0"/,
  );
});
