import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "..");
export const CACHE = join(ROOT, ".cache");
mkdirSync(CACHE, { recursive: true });

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));
export const versionOf = (name, from = ROOT) => readJson(from, "node_modules", name, "package.json").version;
