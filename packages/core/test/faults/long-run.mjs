import { faultRun } from "./fault-run.mjs";

for (const kind of ["postgres", "sqlite"]) {
  const result = await faultRun({ kind, events: 100_000, faults: 100, limitMs: 30 * 60_000 });
  console.log(kind, result);
  if (result.lost !== 0 || result.writtenTwice !== 0) process.exitCode = 1;
}
