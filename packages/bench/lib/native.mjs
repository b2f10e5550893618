// better-sqlite3, compiled against the headers in the `node` package and kept outside node_modules.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, globSync } from "node:fs";
import { join } from "node:path";
import { CACHE, ROOT, versionOf } from "./paths.mjs";

export const nativeBinding = join(
  CACHE,
  `better-sqlite3-${versionOf("better-sqlite3")}-${process.versions.modules}-${process.arch}.node`,
);

export function buildSqlite() {
  if (existsSync(nativeBinding)) return;
  console.log(`Compiling better-sqlite3 for Node ${process.versions.node}. This is done once.`);
  const [headers] = globSync("node_modules/node/node_modules/*/include", { cwd: ROOT });
  if (!headers) throw new Error("The `node` package has no headers here. Run this through `npm run bench`.");
  const cwd = join(ROOT, "node_modules/better-sqlite3");
  // node-gyp lets this variable overrule its flag, and some machines set it for their own Node.
  const env = { ...process.env, npm_config_nodedir: join(ROOT, headers, "..") };
  execFileSync("npm", ["run", "build-release"], { cwd, env, stdio: "pipe" });
  copyFileSync(join(cwd, "build/Release/better_sqlite3.node"), nativeBinding);
}
