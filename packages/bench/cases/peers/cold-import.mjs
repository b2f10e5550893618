// A new process, from its first import to its first verified event.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { eventBody, SECRET, signedHeaders } from "../../lib/events.mjs";
import { inTurn, median, options, peerRow, sized } from "../../lib/measure.mjs";
import { ROOT, readJson } from "../../lib/paths.mjs";
import { addProfile } from "../../lib/profile.mjs";

function costOf(code, flags = []) {
  const script = `const startedAt = performance.now(); ${code}; console.log(performance.now() - startedAt);`;
  const args = [...flags, "--input-type=module", "--eval", script];
  return Number(execFileSync(process.execPath, args, { cwd: ROOT, stdio: "pipe", env: {} })) * 1000;
}

const side = (code) => () => median(Array.from({ length: sized(9) }, () => costOf(code)));

export default async function () {
  const body = eventBody(0);
  const ours = `const [, { finchnodeWebhooks }] = await Promise.all([import("@hooks/core"), import("@hooks/finchnode")]);
    const event = await finchnodeWebhooks({ secret: "${SECRET}" }).verify(${JSON.stringify({ body, headers: signedHeaders(body) })});
    if (event.type !== "records.updated") process.exit(1)`;
  const theirs = `if (!(await import("stripe")).default.webhooks) process.exit(1)`;
  const samples = await inTurn("cold-import", { ours: side(ours), theirs: side(theirs) });
  if (options.profile) {
    costOf(ours, ["--cpu-prof", `--cpu-prof-dir=${options.scratch}`, "--cpu-prof-name=cold"]);
    addProfile("cold-import ours", readJson(join(options.scratch, "cold")));
  }
  const label = "Cold import, to the first verified event";
  const settings =
    "Cold import: core and FinchNode as ES modules. A round is the median of nine new processes.";
  return [peerRow({ label, peer: "Importing `stripe`", ...samples, unit: "ms", atLeast: 1, settings })];
}
