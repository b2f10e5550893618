import { expect, test } from "vitest";
import { allSamples, compileErrors, samplesIn, staleCopies } from "./samples";

const samples = allSamples();

test("every sample compiles", () => {
  expect(samples.map(({ file }) => file)).toEqual(
    expect.arrayContaining(["docs/frameworks.md", "packages/core/src/index.ts"]),
  );
  expect(compileErrors(samples.filter(({ from }) => !from)).join("\n")).toBe("");
});

test("every sample that names a file equals it", () => {
  expect(staleCopies(samples).join("\n")).toBe("");
});

test("a fault is named by its file and line, and samples share no names", () => {
  const page = ["```sh", "npm test", "```", "- Step", "  ```ts", "  const a = 1;", "  a.b;", "  ```"];
  const source = ["/**", " * ```ts", " *", " * a;", " * ```", " */"];
  const faulty = [...samplesIn("page.md", page.join("\n")), ...samplesIn("source.ts", source.join("\n"))];
  expect(compileErrors(faulty)).toEqual([
    expect.stringMatching(/^page\.md:7: Property 'b'/),
    "source.ts:4: Cannot find name 'a'.",
  ]);
});

test("a copy that differs from its file is named", () => {
  const page = ["<!-- from: packages/core/src/index.ts -->", "", "```ts", "export {};", "```"].join("\n");
  expect(staleCopies(samplesIn("page.md", page))).toEqual([
    "page.md:3: differs from packages/core/src/index.ts",
  ]);
});
