import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chart } from "./chart.mjs";
import { number } from "./measure.mjs";
import { ROOT } from "./paths.mjs";

const HEADINGS = {
  peers: ["Path", "Peer", "Ours", "The peer's"],
  scale: ["Path", "Measure", "Small", "Large"],
  wide: ["Path", "Cost per", "Usual size", "Ten times that"],
  soak: ["Series", "Measure", "Middle", "End"],
};

function ratioText({ median, min, max }) {
  return `${number(median)}x${min === undefined ? "" : ` (${number(min)}–${number(max)})`}`;
}

export function table(group, rows) {
  const cells = rows.map((row) => [
    row.label,
    row.peer ?? row.per,
    row.first,
    row.second,
    row.ratio && ratioText(row.ratio),
    row.target && `${row.target}: ${row.met ? "met" : "**missed**"}`,
  ]);
  const lines = [[...HEADINGS[group], "Ratio (range)", "Target"], Array(6).fill("---"), ...cells];
  return lines.map((line) => `| ${line.join(" | ")} |`).join("\n");
}

const distinct = (values) => [...new Set(values.filter(Boolean))];

function section(group, cases) {
  const rows = cases.flatMap((each) => each.rows);
  const runs = cases.map(({ hardware, versions, rounds, minutes }) => {
    const software = Object.entries(versions).map((pair) => pair.join(" "));
    return `Measured on ${hardware}, over ${minutes ? `${minutes} minutes` : `${rounds} rounds`}, with ${software.join(", ")}.`;
  });
  const settings = distinct(rows.map((row) => row.settings && `- ${row.settings}`)).join("\n");
  return [table(group, rows), settings, ...distinct(runs)].filter(Boolean).join("\n\n");
}

/** Fills in the page's marked sections and draws its chart. Both are written to `folder`. */
export function writeDocs(results, folder) {
  let page = readFileSync(join(ROOT, "../../docs/performance.md"), "utf8");
  for (const group of Object.keys(HEADINGS)) {
    const cases = Object.values(results).filter((each) => each.group === group);
    if (cases.length === 0) continue;
    let text = section(group, cases);
    if (group === "peers") {
      const rows = cases.flatMap((each) => each.rows).filter((row) => row.atLeast);
      writeFileSync(join(folder, "performance.svg"), chart(rows));
      text = `![Speed beside each peer, against its target](performance.svg)\n\n${text}`;
    }
    const marked = new RegExp(`(?<=<!-- bench:${group} -->)[^]*(?=<!-- /bench:${group} -->)`);
    if (!marked.test(page)) throw new Error(`docs/performance.md has no bench:${group} markers.`);
    page = page.replace(marked, () => `\n${text}\n`);
  }
  writeFileSync(join(folder, "performance.md"), page);
}
