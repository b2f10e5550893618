import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { publint } from "publint";
import { beforeAll, describe, expect, test } from "vitest";
import { bundleForEdge, WORKERD } from "../bundle";
import { expectScenario, SCENARIO_FILES } from "../scenario";
import { ENTRIES, installed, newFolder, newProject, PACKAGES, pack, ROOT, readJson, run } from "../support";

const STALE_CHUNK = "dist/chunk-STALE.js";
const PROVIDERS = ["bottari", "finchnode"];

let tarballs: string[];
let project: string;

beforeAll(async () => {
  for (const name of PACKAGES) writeFileSync(join(ROOT, "packages", name, STALE_CHUNK), "");
  tarballs = await pack();
  project = await newProject([...tarballs, "@opentelemetry/api@1.7.0"]);
});

describe.each(PACKAGES)("the tarball of %s", (name) => {
  const tarball = () => tarballs[PACKAGES.indexOf(name)] as string;

  test("passes publint, suggestions aside", async () => {
    const bytes = new Uint8Array(readFileSync(tarball()));
    expect((await publint({ pack: { tarball: bytes.buffer }, level: "warning" })).messages).toEqual([]);
  });

  test("passes Are the Types Wrong on every entry, under every resolution", async () => {
    const attw = [process.execPath, installed("@arethetypeswrong/cli/dist/index.js")];
    const report = await run([...attw, tarball(), "--no-definitely-typed", "--format=ascii"], project);
    expect(report).toContain("No problems found");
    for (const entry of ENTRIES.filter((entry) => entry.includes(name)))
      expect(report).toContain(`"${entry}"`);
  });

  test("holds the build, the licence and the README, and no stale chunk", () => {
    const folder = join(project, "node_modules/@hooks", name);
    expect(readdirSync(folder).sort()).toEqual(["LICENSE", "README.md", "dist", "package.json"]);
    expect(readFileSync(join(folder, "LICENSE"), "utf8")).toBe(readFileSync(join(ROOT, "LICENSE"), "utf8"));
    expect(readdirSync(folder, { recursive: true })).not.toContain(STALE_CHUNK);
  });
});

test.each(SCENARIO_FILES)("the installed tarballs receive and catch up in %s", (file) =>
  expectScenario([process.execPath, file], project),
);

test("every entry has the same exports under import and require", async () => {
  const [imported, required] = JSON.parse(await run([process.execPath, "exports.mjs", ...ENTRIES], project));
  expect(required).toEqual(imported);
  // That one has only types.
  expect(ENTRIES.filter((_, index) => imported[index].length === 0)).toEqual(["@hooks/core/store"]);
});

test("the OpenTelemetry API is installed only by those who ask for it", async () => {
  expect(readdirSync(join(await newProject(tarballs), "node_modules"))).not.toContain("@opentelemetry");
});

test("the CommonJS and ESM copies recognise each other's errors, and work together", async () => {
  expect(JSON.parse(await run([process.execPath, "two-copies.mjs"], project))).toEqual({
    distinct: true,
    recognised: [true, true],
    stranger: false,
    answer: [401, { error: "signature_missing" }],
  });
});

describe.each(["import", "require"])("under %s", (load) => {
  /** The installed files that a program runs, by V8's own record. */
  async function filesLoadedBy(program: string) {
    const NODE_V8_COVERAGE = newFolder();
    const type = load === "import" ? "module" : "commonjs";
    await run([process.execPath, `--input-type=${type}`, "-e", `(async () => { ${program} })()`], project, {
      NODE_V8_COVERAGE,
    });
    return readdirSync(NODE_V8_COVERAGE)
      .flatMap((file) => readJson(NODE_V8_COVERAGE, file).result as { url: string }[])
      .filter(({ url }) => url.includes("/node_modules/"))
      .map(({ url }) => fileURLToPath(url));
  }

  test.each(PROVIDERS)("verifying with %s loads no undici, store or simulator", async (name) => {
    const files = await filesLoadedBy(`
      const { ${name}Webhooks: webhooks } = await ${load}("@hooks/${name}");
      const digest = "0".repeat(64);
      const headers = {
        "x-bottari-signature": "sha256=" + digest,
        "finchnode-signature": "t=" + Math.floor(Date.now() / 1000) + ",v1=" + digest,
      };
      const error = await webhooks({ secret: "secret" }).verify({ body: "{}", headers }).catch((error) => error);
      if (error.code !== "signature_mismatch") throw error;
    `);
    expect(files.filter((file) => !/node_modules\/(@hooks|zod)\//.test(file))).toEqual([]);
    // The build heads each source file's code with its path.
    const sources = files.flatMap((file) => readFileSync(file, "utf8").match(/(?<=^\/\/ )src\/.+/gm) ?? []);
    expect(sources).toContain("src/verify/signature.ts");
    const storesAndSimulators = /^src\/(testing\/|stores\/(memory|sqlite|postgres|redis))/;
    expect(sources.filter((source) => storesAndSimulators.test(source))).toEqual([]);
  });

  test.each(PROVIDERS)("the retry policy of %s loads nothing else", async (name) => {
    const file = `node_modules/@hooks/${name}/dist/retry-policy.${load === "import" ? "js" : "cjs"}`;
    expect(await filesLoadedBy(`await ${load}("@hooks/${name}/retry-policy")`)).toEqual([
      join(project, file),
    ]);
  });
});

describe("bundled for an edge runtime", () => {
  const everythingOf = (entries: string[]) => ({
    stdin: {
      contents: entries.map((entry, index) => `export * as entry${index} from "${entry}";`).join("\n"),
      resolveDir: project,
    },
  });
  const roots = PACKAGES.map((name) => `@hooks/${name}`);

  test.each([[WORKERD], [[...WORKERD, "node"]], [["edge-light"]], [["browser"]]])(
    "with the conditions %j, the root entries reach no Node built-in",
    async (conditions) => {
      const { inputs, script } = await bundleForEdge(project, conditions, everythingOf(roots));
      expect(inputs).toContain("node_modules/@hooks/core/dist/platform-web.js");
      expect(script).not.toMatch(/["']node:|\bBuffer\.|\bprocess\.(env|nextTick|version)|\bsetImmediate\(/);
    },
  );

  test("the same check fails for Node's condition", async () => {
    await expect(bundleForEdge(project, ["node"], everythingOf(roots))).rejects.toThrow('"node:crypto"');
  });
});
