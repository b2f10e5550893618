import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { bottariSimulator } from "@hooks/bottari/testing";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { transformSync } from "esbuild";
import { expect, onTestFinished, vi } from "vitest";
import { freePort } from "../../../core/test/support/servers.mjs";
import { environment, installed, newFolder, ROOT } from "../support";
import type { Sample } from "./samples";

const isServer = ({ code }: Sample) => code.includes("process.env.PORT");

/** The blocks of a page that must run: its first, its servers, and those whose output it shows. */
export const programsOf = (page: Sample[]) =>
  page.filter((sample, index) => index === 0 || isServer(sample) || sample.output !== undefined);

/** A folder that can import the frameworks and, from its parent, the built packages and the drivers. */
export function folderWithEverything() {
  const parent = newFolder();
  const folder = join(parent, "app");
  mkdirSync(folder);
  symlinkSync(join(ROOT, "node_modules"), join(parent, "node_modules"), "junction");
  symlinkSync(installed(""), join(folder, "node_modules"), "junction");
  writeFileSync(join(folder, "package.json"), '{ "type": "module" }');
  return folder;
}

/** Saves a block with its types removed, and gives the file's name. */
export function save({ code, saveAs = "program.ts" }: Sample, folder: string) {
  const name = saveAs.replace(/\.ts$/, ".js");
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  writeFileSync(join(folder, name), transformSync(code, { loader: "ts", tsconfigRaw }).code);
  return name;
}

async function startProviders() {
  const [bottari, finchnode] = [bottariSimulator(), finchnodeSimulator()];
  onTestFinished(async () => void (await Promise.all([bottari.close(), finchnode.close()])));
  function addData() {
    bottari.createRow({ title: "Plan" });
    const { subject } = finchnode.grantConsent({ categories: ["labs"] });
    finchnode.putRecord({ subject, category: "labs" });
  }
  addData();
  const env = {
    BOTTARI_URL: await bottari.listen(),
    BOTTARI_TOKEN: bottari.token,
    BOTTARI_WEBHOOK_SECRET: bottari.secret,
    FINCHNODE_URL: await finchnode.listen(),
    FINCHNODE_API_KEY: finchnode.apiKey,
    FINCHNODE_WEBHOOK_SECRET: finchnode.secret,
  };
  return { bottari, finchnode, env, addData };
}

function outputOf(child: ChildProcess) {
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name]?.on("data", (chunk) => {
      output[name] += chunk;
    });
  }
  return output;
}

/**
 * Runs a block against the simulators. A server must accept their deliveries, and any other program must end by
 * itself with the output that the page shows. Neither may write to stderr, where `onError` logs by default.
 */
export async function expectToRun(sample: Sample, file: string, folder: string, databases: object = {}) {
  const count = (pattern: RegExp) => sample.code.match(pattern)?.length ?? 0;
  if (count(/\b(bottari|finchnode)Client\(/g) > count(/\bbaseUrl\b/g))
    throw new Error("A client with no `baseUrl` would call the provider itself.");
  const { env, addData, ...simulators } = await startProviders();
  const PORT = String(await freePort());
  const child = spawn(process.execPath, [file], {
    cwd: folder,
    env: environment({ ...env, ...databases, PORT }),
  });
  const output = outputOf(child);
  const exited = once(child, "close");
  onTestFinished(async () => void (await Promise.all([child.kill("SIGKILL"), exited])));

  if (!isServer(sample)) {
    const [status] = await exited;
    expect({ status, ...output }).toEqual({
      status: 0,
      stderr: "",
      stdout: sample.output ?? expect.any(String),
    });
    return;
  }
  const origin = `http://localhost:${PORT}`;
  await vi.waitUntil(() => child.exitCode !== null || isListening(Number(PORT)), { timeout: 60_000 });
  expect(output.stderr).toBe("");
  const name = sample.code.includes("bottariWebhooks") ? "bottari" : "finchnode";
  const simulator = simulators[name];
  simulator.deliverTo(`${origin}/webhooks/${name}`);
  addData();
  await simulator.settle();
  expect(new Set(simulator.deliveries.map(({ status }) => status))).toEqual(new Set(["delivered"]));
  // A worker's or a mirror's failure comes after the answer.
  await sleep(1000);
  expect({ status: child.exitCode, stderr: output.stderr }).toEqual({ status: null, stderr: "" });
}

function isListening(port: number) {
  const socket = connect(port, "localhost");
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}
