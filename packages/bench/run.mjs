// Runs the chosen cases, each in its own process. README.md describes the options.
import { execFileSync } from "node:child_process";
import { existsSync, globSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, tmpdir, totalmem } from "node:os";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { installed, startPostgres, startRedis } from "../core/test/support/servers.mjs";
import { startChild } from "./lib/child.mjs";
import { buildSqlite } from "./lib/native.mjs";
import { CACHE, ROOT, readJson, versionOf } from "./lib/paths.mjs";
import { table, writeDocs } from "./lib/report.mjs";

const ROUNDS = { peers: 5, rates: 3, overhead: 11, mirror: 1, scale: 3, wide: 3, soak: 1 };
const [flag, value] = [{ type: "boolean" }, { type: "string" }];
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: value, minutes: value, quick: flag, profile: flag, write: flag, "no-run": flag },
});

function refuse(message) {
  console.error(message);
  process.exit(2);
}

/** The case with the headline comes first in its table. */
const isHeadline = ({ name }) => Number(name === "exactly-once");
const cases = Object.keys(ROUNDS).flatMap((group) =>
  globSync(`cases/${group}/*.mjs`, { cwd: ROOT })
    .map((file) => ({ file, group, name: basename(file, ".mjs") }))
    .sort((a, b) => isHeadline(b) - isHeadline(a) || a.name.localeCompare(b.name)),
);
const names = positionals.length > 0 ? positionals : Object.keys(ROUNDS).filter((group) => group !== "soak");
const known = new Set(cases.flatMap(({ group, name }) => [group, name]));
for (const name of names)
  if (!known.has(name)) refuse(`No case "${name}". Choose from: ${[...known].join(", ")}.`);
for (const name of ["rounds", "minutes"]) {
  if (!/^[1-9]\d*$/.test(flags[name] ?? "1")) refuse(`--${name} takes a whole number above zero.`);
}
if (!installed.postgresql || !installed["redis-server"]) refuse("Install postgresql and redis-server first.");

function environment() {
  const version = (program) => /\d+(\.\d+)+/.exec(execFileSync(program, ["--version"]))[0];
  const model = cpus()[0].model.replace(/^unknown$/, "");
  return {
    hardware: `${availableParallelism()} ${model || process.arch} cores, ${Math.round(totalmem() / 2 ** 30)} GiB, ${process.platform}`,
    versions: {
      PostgreSQL: version(installed.postgresql),
      Redis: version(installed["redis-server"]),
      zod: versionOf("zod", join(ROOT, "../..")),
      ...Object.fromEntries(
        Object.keys(readJson(ROOT, "package.json").dependencies).map((name) => [name, versionOf(name)]),
      ),
    },
  };
}

// Shortened and profiled runs are no measurements, so they never touch the published figures.
const isTrial = flags.quick || flags.profile;
const resultsFile = join(isTrial ? CACHE : ROOT, "results.json");
const savedResults = () => (existsSync(resultsFile) ? readJson(resultsFile) : {});

/** Published files must pass the repository's formatter. */
function format(file) {
  if (!isTrial)
    execFileSync("npx", ["biome", "format", "--write", file], { cwd: join(ROOT, "../.."), stdio: "ignore" });
}

function save(name, result) {
  const results = { ...savedResults(), [name]: result };
  const ordered = Object.fromEntries(cases.map((each) => [each.name, results[each.name]]));
  writeFileSync(resultsFile, `${JSON.stringify(ordered, null, 2)}\n`);
  format(resultsFile);
}

async function runCases(chosen) {
  buildSqlite();
  const machine = environment();
  const [postgres, redis] = await Promise.all([startPostgres({ max_connections: 200 }), startRedis()]);
  const scratch = mkdtempSync(join(tmpdir(), "hooks-bench-"));
  let child;
  let interrupted = false;
  for (const signal of ["SIGINT", "SIGTERM"]) {
    process.once(signal, () => {
      interrupted = true;
      child?.stop();
    });
  }
  for (const { file, group, name } of chosen) {
    if (interrupted) break;
    const rounds = Number(flags.rounds ?? (flags.quick ? 1 : ROUNDS[group]));
    const minutes = group === "soak" ? Number(flags.minutes ?? (flags.quick ? 1 : 30)) : undefined;
    const options = { ...flags, rounds, minutes, scratch, postgres: postgres.url, redis: redis.url };
    const env = { ...process.env, BENCH_OPTIONS: JSON.stringify(options) };
    const startedAt = Date.now();
    console.log(`\n${group}: ${name}`);
    child = startChild("case-process.mjs", {
      env,
      execArgv: ["--expose-gc", "--disable-warning=ExperimentalWarning"],
    });
    try {
      const rows = await child.ask(pathToFileURL(join(ROOT, file)).href);
      console.log(`${table(group, rows)}\n${Math.round((Date.now() - startedAt) / 1000)} s`);
      save(name, { group, date: new Date().toISOString().slice(0, 10), ...machine, rounds, minutes, rows });
    } catch (error) {
      console.error(`${name} failed. ${error.message}`);
      process.exitCode = 1;
    }
    await child.stop();
  }
  await Promise.all([postgres.stop(), redis.stop()]);
  rmSync(scratch, { recursive: true });
}

if (!flags["no-run"])
  await runCases(cases.filter(({ group, name }) => names.includes(group) || names.includes(name)));
if (flags.write) writeDocs(savedResults(), isTrial ? CACHE : undefined).forEach(format);
