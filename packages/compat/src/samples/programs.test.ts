import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { afterAll, expect, test } from "vitest";
import { startPostgres } from "../../../core/test/support/servers.mjs";
import { newFolder, pack, ROOT, run } from "../support";
import { expectToRun, folderWithEverything, programsOf, save } from "./programs";
import { allSamples, type Sample, samplesIn } from "./samples";

/** Pages for looking things up, and the workers, which run in Miniflare. */
const NOT_GUIDES = /\/(architecture|errors|performance|security|workers)\.md$/;

const samples = allSamples().filter(({ file }) => file.startsWith("docs/") && !NOT_GUIDES.test(file));
const pageOf = (file: string) => samples.filter((sample) => sample.file === file);
const programs = [...new Set(samples.map(({ file }) => file))].flatMap((file) => programsOf(pageOf(file)));

const postgres = await startPostgres();
const admin = new pg.Pool({ connectionString: postgres.url });
afterAll(() => admin.end().then(postgres.stop));

async function expectPageToRun(sample: Sample) {
  const folder = folderWithEverything();
  for (const module of pageOf(sample.file)) if (module.saveAs) save(module, folder);
  const database = `t${randomUUID().replaceAll("-", "")}`;
  await admin.query(`CREATE DATABASE ${database}`);
  const DATABASE_URL = postgres.url.replace(/postgres$/, database);
  await expectToRun(sample, save(sample, folder), folder, { DATABASE_URL });
}

test.each(programs.map((sample) => [`${sample.file}:${sample.line}`, sample] as const))(
  "%s runs as copied",
  async (_place, sample) => {
    expect(sample.code).not.toMatch(/^declare /m);
    await expectPageToRun(sample);
  },
);

test("the first guide works in an empty folder, from the tarballs and with its own commands", async () => {
  const file = "docs/getting-started.md";
  const [program] = pageOf(file) as [Sample];
  const [, others = ""] = /^npm install \S+\.tgz (.+)$/m.exec(readFileSync(join(ROOT, file), "utf8")) ?? [];
  const tarballs = (await pack()).filter((path) => !path.includes("finchnode"));
  const folder = newFolder();
  await run(["npm", "init", "-y"], folder);
  await run(["npm", "install", "--prefer-offline", "--no-audit", ...tarballs, ...others.split(" ")], folder);
  writeFileSync(join(folder, "tasks.mjs"), program.code);
  await expectToRun(program, "tasks.mjs", folder);
});

test.each([
  ["throws", "endpoint.fetch();", ""],
  ["prints something else", "console.log(1);", "\nIt prints:\n```text\n2\n```"],
  [
    "is a server that refuses",
    '(await import("node:http")).createServer((_, r) => r.writeHead(500).end()).listen(process.env.PORT);',
    "",
  ],
])("a program that %s fails", async (_name, code, after) => {
  const [sample] = samplesIn("page.md", `\`\`\`ts\n${code}\n\`\`\`${after}`) as [Sample];
  await expect(expectPageToRun(sample)).rejects.toThrow(/expected/);
});
