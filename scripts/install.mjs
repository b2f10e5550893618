// Lets `npm start` and `npm test` work on a fresh clone: installs unless the lockfile is installed already.
import { execSync } from "node:child_process";
import { statSync } from "node:fs";

const modifiedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modifiedAt("node_modules/.package-lock.json") < modifiedAt("package-lock.json")) {
  execSync("npm ci --include=dev --no-audit --no-fund", { stdio: "inherit" });
}
