import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { expectScenario, SCENARIO_FILES } from "../scenario";
import { newFolder, newProject, PACKAGES, ROOT, readJson, run } from "../support";

const GENERATED = ["node_modules", "dist", ".git", ".turbo", ".next"];

/** A repository of the working tree, so that the test also sees changes that are not committed. */
async function snapshot() {
  const folder = newFolder();
  cpSync(ROOT, folder, { recursive: true, filter: (path) => !GENERATED.includes(basename(path)) });
  // npm installs the development dependencies to build. This one can take minutes to compile, and no build uses it.
  const manifest = readJson(folder, "package.json");
  manifest.allowScripts = { ...manifest.allowScripts, "better-sqlite3": false };
  writeFileSync(join(folder, "package.json"), JSON.stringify(manifest));

  const git = [
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@localhost",
    "-c",
    "commit.gpgSign=false",
  ];
  for (const step of ["init", "add .", "commit --quiet -m snapshot"])
    await run([...git, ...step.split(" ")], folder);
  return folder;
}

let project: string;
beforeAll(async () => {
  project = await newProject([`git+file://${await snapshot()}`]);
}, 600_000);

test.each(SCENARIO_FILES)("an install from a git URL receives and catches up in %s", (file) =>
  expectScenario([process.execPath, file], project),
);

test.each(PACKAGES)("it brings the licence of %s", (name) => {
  const licence = readFileSync(join(project, "node_modules/@hooks", name, "LICENSE"), "utf8");
  expect(licence).toBe(readFileSync(join(ROOT, "LICENSE"), "utf8"));
});

// npm does not install what the linked packages of a git dependency depend on.
test.each(PACKAGES)("the root lists the outside dependencies of %s", (name) => {
  const { "@hooks/core": _linked, ...outside } = readJson(
    ROOT,
    "packages",
    name,
    "package.json",
  ).dependencies;
  expect(readJson(ROOT, "package.json").dependencies).toMatchObject(outside);
});

test("it still works after the host adds zod 3 and deploys with `npm ci`", async () => {
  for (const step of [["install", "zod@3.23.8"], ["ci"]]) {
    await run(["npm", ...step, "--prefer-offline", "--no-audit", "--no-fund"], project);
  }
  await expectScenario([process.execPath, "import.mjs"], project);
}, 600_000);
