import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { chart } from "./chart.mjs";
import { number } from "./measure.mjs";
import { ROOT } from "./paths.mjs";

const HEADINGS = {
  peers: ["Path", "Peer", "Ours", "The peer's"],
  rates: ["Path", "Measure", "On loopback", "Across 2 ms"],
  overhead: ["Path", "Beside", "Ours", "The other"],
  mirror: ["Case", "Size", "Result", ""],
  scale: ["Path", "Measure", "Small", "Large"],
  wide: ["Path", "Cost per", "Usual size", "Ten times that"],
  soak: ["Series", "Measure", "Middle", "End"],
};
const SIZING_HEADINGS = [
  "Patients",
  "First load",
  "A lost revocation is found in",
  "Another lost change is found in",
  "Every feed is read in",
  "Share of the limit",
];

/** Users' guides show no targets. The page beside the benchmark does. */
const PAGES = { "docs/performance.md": false, "docs/catch-up.md": false, "packages/bench/README.md": true };

function ratioText({ median, min, max }) {
  return `${number(median)}x${min === undefined ? "" : ` (${number(min)}–${number(max)})`}`;
}

const verdict = ({ target, met }) => target && `${target}: ${met ? "met" : "**missed**"}`;

/** Columns with nothing in them are left out. */
function markdown(headings, rows) {
  const isUsed = (_, column) => rows.some((row) => row[column] !== undefined);
  const lines = [headings, headings.map(() => "---"), ...rows];
  return lines.map((line) => `| ${line.filter(isUsed).join(" | ")} |`).join("\n");
}

export function table(group, rows, withTargets = true) {
  const cells = rows.map((row) => [
    row.label,
    row.peer ?? row.per,
    row.first,
    row.second,
    row.ratio && ratioText(row.ratio),
    withTargets ? verdict(row) : undefined,
  ]);
  return markdown([...HEADINGS[group], "Ratio (range)", "Target"], cells);
}

const distinct = (values) => [...new Set(values.filter(Boolean))];

function groupSection(group, cases, withTargets) {
  const rows = cases.flatMap((each) => each.rows);
  const runs = cases.map(({ hardware, versions, rounds, minutes }) => {
    const software = Object.entries(versions).map((pair) => pair.join(" "));
    const length = minutes ? `${minutes} minutes` : `${rounds} round${rounds === 1 ? "" : "s"}`;
    return `Measured on ${hardware}, over ${length}, with ${software.join(", ")}.`;
  });
  const settings = distinct(rows.map((row) => row.settings && `- ${row.settings}`)).join("\n");
  return [table(group, rows, withTargets), settings, ...distinct(runs)].filter(Boolean).join("\n\n");
}

/** The targets of the rows whose figures stand in the users' guide. */
function targets(rows) {
  const cells = rows.filter((row) => row.target).map((row) => [row.label, row.peer ?? row.per, verdict(row)]);
  return markdown(["Path", "Beside, or measure", "Target"], cells);
}

/** Fills in the pages' marked sections and draws the chart. Gives the pages' paths; with a `folder`, they go there. */
export function writeDocs(results, folder) {
  const casesOf = (group) => Object.values(results).filter((each) => each.group === group);
  const rowsOf = (...groups) => groups.flatMap(casesOf).flatMap((each) => each.rows);
  const place = (path) => (folder ? join(folder, basename(path)) : join(ROOT, "../..", path));

  function section(name, withTargets) {
    if (name === "targets") return targets(rowsOf("peers", "rates"));
    if (name !== "sizing") return casesOf(name).length > 0 && groupSection(name, casesOf(name), withTargets);
    const sizes = rowsOf("mirror").flatMap(({ sizing }) => (sizing ? [sizing] : []));
    return sizes.length > 0 && markdown(SIZING_HEADINGS, sizes);
  }

  if (casesOf("peers").length > 0) writeFileSync(place("docs/performance.svg"), chart(rowsOf("peers")));
  return Object.entries(PAGES).map(([path, withTargets]) => {
    const marked = /(?<=<!-- bench:(\w+) -->)[\s\S]*?(?=<!-- \/bench:\1 -->)/g;
    const page = readFileSync(join(ROOT, "../..", path), "utf8").replace(marked, (old, name) => {
      const text = section(name, withTargets);
      return text ? `\n${text}\n` : old;
    });
    writeFileSync(place(path), page);
    return place(path);
  });
}
