import { execSync } from "node:child_process";

execSync("vitest run histories", { stdio: "inherit", env: { HISTORIES: "10000", ...process.env } });
