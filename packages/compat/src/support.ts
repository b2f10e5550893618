import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { afterAll } from "vitest";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const FIXTURES = join(ROOT, "packages/compat/fixtures");
export const PACKAGES = ["core", "bottari", "finchnode"];

export const installed = (path: string) => join(ROOT, "packages/compat/node_modules", path);
export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));

/** Every import path of the three packages, such as `@hooks/core/node`. */
export const ENTRIES = PACKAGES.flatMap((name) =>
  Object.keys(readJson(ROOT, "packages", name, "package.json").exports)
    .filter((subpath) => subpath !== "./package.json")
    .map((subpath) => `@hooks/${name}${subpath.slice(1)}`),
);

// A user's shell has none of what `npm test` and vitest add, and some of it points into the checkout.
const ADDED_BY_RUNNERS = /^(NODE_ENV|NODE_PATH|npm_config_(local_prefix|prefix|bin_links))$/;

export function environment(extra?: object) {
  const inherited = Object.entries(process.env).filter(([name]) => !ADDED_BY_RUNNERS.test(name));
  return { ...Object.fromEntries(inherited), ...extra } as NodeJS.ProcessEnv;
}

/** Runs a command to its end and gives its output. A failure quotes the output. */
export async function run([command, ...args]: string[], cwd: string, env?: object) {
  const running = promisify(execFile)(command as string, args, { cwd, env: environment(env) });
  const { stdout } = await running.catch((error) => Promise.reject(new Error(error.message + error.stdout)));
  return stdout;
}

export interface Server {
  url: string;
  close(): Promise<unknown>;
}

/** Starts a command that prints the loopback address that it serves. */
export function serve([command, ...args]: string[], cwd: string, env?: object) {
  const child = spawn(command as string, args, { cwd, env: environment(env) });
  const exited = once(child, "close");
  return new Promise<Server>((resolve, reject) => {
    let output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        output += chunk;
        const url = /http:\/\/127\.0\.0\.1:\d+/.exec(output)?.[0];
        if (url) resolve({ url, close: () => Promise.all([child.kill("SIGKILL"), exited]) });
      });
    }
    exited.then(() => reject(new Error(`${command} ended:\n${output}`)), reject);
  });
}

const temporary = realpathSync(mkdtempSync(join(tmpdir(), "hooks-compat-")));
afterAll(() => rmSync(temporary, { recursive: true, force: true }));

/** A folder outside the checkout, removed after the test file. */
export const newFolder = () => mkdtempSync(join(temporary, "folder-"));

/** Packs the three packages, and gives the tarballs' paths in the order of `PACKAGES`. */
export async function pack() {
  const folder = newFolder();
  const workspaces = PACKAGES.flatMap((name) => ["-w", `@hooks/${name}`]);
  const names = await run(["npm", "pack", "--silent", ...workspaces, "--pack-destination", folder], ROOT);
  return names
    .trim()
    .split("\n")
    .map((name) => join(folder, name));
}

/** Installs into an empty project, adds the files of `fixtures/consumer`, and gives its folder. */
export async function newProject(specs: string[]) {
  const project = newFolder();
  writeFileSync(join(project, "package.json"), '{ "private": true }');
  await run(["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", ...specs], project);
  cpSync(join(FIXTURES, "consumer"), project, { recursive: true });
  return project;
}
