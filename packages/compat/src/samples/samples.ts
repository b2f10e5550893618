import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";
import { PACKAGES, ROOT } from "../support";

export interface Sample {
  /** From the repository's root. */
  file: string;
  /** The line of the opening fence. */
  line: number;
  code: string;
  /** The file that the block says it shows. */
  from: string | undefined;
  /** The name under which the other blocks of its page import it. */
  saveAs: string | undefined;
  /** What the page says that it prints. */
  output: string | undefined;
}

const read = (file: string) => readFileSync(join(ROOT, file), "utf8");

/** The TypeScript blocks of a Markdown text, or of the comments in a source file. */
export function samplesIn(file: string, text: string): Sample[] {
  const plain = file.endsWith(".md") ? text : text.replace(/^[ \t]*\*( |$)/gm, "");
  const blocks = /^([ \t]*)(`{3,})(\w*)[^\n`]*\n([\s\S]*?)^[ \t]*\2[ \t]*$/gm;
  return [...plain.matchAll(blocks)]
    .filter(([, , , language]) => language === "ts" || language === "typescript")
    .map(({ 0: block, 1: indent, 4: code = "", index }) => {
      const before = plain.slice(0, index);
      return {
        file,
        line: before.split("\n").length,
        code: code.replace(new RegExp(`^${indent}`, "gm"), "").replaceAll("*\\/", "*/"),
        from: /<!-- from: (\S+) -->\s*$/.exec(before)?.[1],
        saveAs: /<!-- save as: (\S+) -->\s*$/.exec(before)?.[1],
        output: /^\s*It prints:\s*```text\n(.*?)```/s.exec(plain.slice(index + block.length))?.[1],
      };
    });
}

export function allSamples(): Sample[] {
  const below = (folder: string, recursive: boolean) =>
    readdirSync(join(ROOT, folder), { recursive, encoding: "utf8" }).map((name) => `${folder}/${name}`);
  const pages = [
    "README.md",
    ...below("docs", false),
    ...PACKAGES.map((name) => `packages/${name}/README.md`),
  ];
  const sources = PACKAGES.flatMap((name) => below(`packages/${name}/src`, true));
  return [
    ...pages.filter((file) => file.endsWith(".md") && existsSync(join(ROOT, file))),
    ...sources.filter((file) => /(?<!\.test|\.test-d)\.ts$/.test(file)),
  ].flatMap((file) => samplesIn(file, read(file)));
}

/** Names each block that differs from the file that it says it shows. */
export function staleCopies(samples: Sample[]): string[] {
  return samples
    .filter(({ from, code }) => from && !(existsSync(join(ROOT, from)) && read(from) === code))
    .map(({ file, line, from }) => `${file}:${line}: differs from ${from}`);
}

const OPTIONS: ts.CompilerOptions = {
  strict: true,
  target: ts.ScriptTarget.ES2022,
  module: ts.ModuleKind.NodeNext,
  moduleDetection: ts.ModuleDetectionKind.Force,
  lib: ["lib.es2023.d.ts"],
  types: ["node"],
  experimentalDecorators: true,
  skipLibCheck: true,
  noEmit: true,
};

/** Compiles each sample as its own module against the built declarations, and gives the errors. */
export function compileErrors(samples: Sample[]): string[] {
  // The files exist only in memory. Their place decides which packages they can import.
  const byPath = new Map(
    samples.map((sample, index) => [join(ROOT, "packages/compat", sample.saveAs ?? `${index}.mts`), sample]),
  );
  const host = ts.createCompilerHost(OPTIONS);
  host.readFile = (path) => byPath.get(path)?.code ?? ts.sys.readFile(path);
  host.fileExists = (path) => byPath.has(path) || ts.sys.fileExists(path);
  const program = ts.createProgram([...byPath.keys()], OPTIONS, host);

  return ts.getPreEmitDiagnostics(program).map(({ file, start = 0, messageText }) => {
    const message = ts.flattenDiagnosticMessageText(messageText, "\n");
    const sample = file && byPath.get(file.fileName);
    if (!sample) return `${file?.fileName ?? "compiler"}: ${message}`;
    return `${sample.file}:${sample.line + 1 + file.getLineAndCharacterOfPosition(start).line}: ${message}`;
  });
}
