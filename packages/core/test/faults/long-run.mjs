import { failuresOf, faultRun } from "./fault-run.mjs";

const limitMs = 30 * 60_000;

for (const [kind, rounds] of Object.entries({ postgres: 10, sqlite: 20 })) {
  const result = await faultRun({ kind, events: 100_000, rounds, limitMs });
  console.log(`${kind}, upgraded from the last release`, result);
  for (const failure of failuresOf(result)) {
    console.error(`Failed on ${kind}: ${failure}`);
    process.exitCode = 1;
  }
  const released = await faultRun({ kind, events: 10_000, rounds: 1, upgrade: false, limitMs });
  console.log(`${kind}, the last release alone, for comparison`, released);
}
