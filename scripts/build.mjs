// Builds the packages, and shows turbo's output only if that fails.
import { exec } from "node:child_process";

const env = { ...process.env, TURBO_TELEMETRY_DISABLED: "1" };
// A build from the cache ends before this.
const notice = setTimeout(() => console.error("Building the packages…"), 3000);

exec("turbo run build --output-logs=errors-only", { env }, (error, stdout, stderr) => {
  clearTimeout(notice);
  if (!error) return;
  console.error(stdout, stderr);
  process.exitCode = 1;
});
