// Deletes the files in a package's `dist` that no entry point leads to. Emptying `dist` before a build
// would break a program that is running from it, and would miss what a build restored from the cache leaves.
import { readdirSync, readFileSync, rmSync } from "node:fs";

const { exports, imports } = JSON.parse(readFileSync("package.json", "utf8"));
const entries = JSON.stringify([exports, imports]).matchAll(/"\.\/dist\/([^"]+)"/g);
const needed = new Set(Array.from(entries, ([, name]) => name));

// A set's loop also visits what is added on the way.
for (const name of needed) {
  const isDeclaration = name.endsWith("ts");
  for (const [, imported] of readFileSync(`dist/${name}`, "utf8").matchAll(/["']\.\/([\w.-]+\.c?js)["']/g)) {
    needed.add(isDeclaration ? imported.replace(/\.(c?)js$/, ".d.$1ts") : imported);
  }
}

for (const name of readdirSync("dist")) {
  if (!needed.has(name)) rmSync(`dist/${name}`, { recursive: true });
}
