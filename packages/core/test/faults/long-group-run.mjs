import { groupRun } from "./group-run.mjs";

const result = await groupRun({ tenantCount: 12, rounds: 15, limitMs: 30 * 60_000 });
console.log("postgres, a group with `send`", result);
if (result.wrong.length > 0) process.exitCode = 1;
