// In a script, because setting a variable in package.json does not work in every shell.
import { execSync } from "node:child_process";

const env = { ...process.env, TURBO_TELEMETRY_DISABLED: "1" };
execSync("turbo run build --output-logs=errors-only", { stdio: "inherit", env });
