import { runDemo } from "./demo";

console.log("\nAn inbox and a mirror on SQLite, against simulators of Bottari and FinchNode.\n");
if (!(await runDemo(console.log))) process.exitCode = 1;
