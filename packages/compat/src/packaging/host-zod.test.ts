import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { expectScenario } from "../scenario";
import { ENTRIES, newProject, pack, ROOT, readJson, run } from "../support";

const TSC = [
  ...[process.execPath, join(ROOT, "node_modules/typescript/bin/tsc"), "--strict", "--target", "es2022"],
  ...["--module", "nodenext", "--types", "node", "--typeRoots", join(ROOT, "node_modules/@types")],
];

test.each(["3.23.8", "4.0.17"])("types and parsing work in a host that has zod %s", async (version) => {
  const project = await newProject([...(await pack()), `zod@${version}`, "@opentelemetry/api"]);
  expect(readJson(project, "node_modules/zod/package.json").version).toBe(version);

  // With no `skipLibCheck`, this also checks the declarations of every entry in both formats.
  const everyEntry = ENTRIES.map((entry, index) => `export * as entry${index} from "${entry}";\n`).join("");
  for (const file of ["entries.mts", "entries.cts"]) writeFileSync(join(project, file), everyEntry);
  await run([...TSC, "host-zod.mts", "entries.mts", "entries.cts"], project);

  expect(JSON.parse(await run([process.execPath, "host-zod.mjs"], project))).toEqual({
    subject: "u_1",
    unreadable: { "data.externalId": 7 },
    bottari: [true, false],
  });
  await expectScenario([process.execPath, "import.mjs"], project);
});
