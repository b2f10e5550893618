// Release 0.1.0, built from the repository's history, for whatever must run beside it: the rolling
// upgrade, the benchmark and the stored fixtures. Run this file to build it and print its folder.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const COMMIT = "96b3e2c43b2e3cb138e7321288a4b3147e45c0c9";
const PACKAGES = ["core", "bottari", "finchnode"];
const root = fileURLToPath(new URL("..", import.meta.url));
const cache = join(root, ".cache");

function extract(folder) {
  const paths = ["scripts", "tsconfig.base.json", ...PACKAGES.map((name) => `packages/${name}`)];
  try {
    execFileSync("git", ["archive", "--output", join(folder, "source.tar"), COMMIT, ...paths], { cwd: root });
  } catch (cause) {
    const message = `Commit ${COMMIT} is not in this checkout's history. In a shallow clone, run \`git fetch --unshallow\`.`;
    throw new Error(message, { cause });
  }
  execFileSync("tar", ["-xf", "source.tar"], { cwd: folder });
}

/** Builds the release unless it is built already, and gives its folder. */
export function buildReleased() {
  const built = join(cache, COMMIT.slice(0, 7));
  if (existsSync(built)) return built;
  mkdirSync(cache, { recursive: true });
  const folder = mkdtempSync(join(cache, "building-"));
  try {
    extract(folder);
    // Its packages find each other here, and their dependencies in the checkout above.
    mkdirSync(join(folder, "node_modules/@hooks"), { recursive: true });
    for (const name of PACKAGES) {
      symlinkSync(`../../packages/${name}`, join(folder, "node_modules/@hooks", name));
      const tsup = [join(root, "node_modules/tsup/dist/cli-default.js"), "--no-dts", "--silent"];
      execFileSync(process.execPath, tsup, { cwd: join(folder, "packages", name) });
    }
    // Renamed when whole, so that an interrupted or a concurrent build leaves nothing half done.
    if (!existsSync(built)) renameSync(folder, built);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
  return built;
}

/** Imports an entry, such as `@hooks/core/sqlite`, from the built packages under `folder`. */
export function importFrom(folder, entry) {
  const [, name, ...subpath] = entry.split("/");
  const home = join(folder, "packages", name);
  const { exports } = JSON.parse(readFileSync(join(home, "package.json"), "utf8"));
  return import(pathToFileURL(join(home, exports[[".", ...subpath].join("/")].import.default)).href);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(buildReleased());
