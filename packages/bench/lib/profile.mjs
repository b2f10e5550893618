import { writeFileSync } from "node:fs";
import { Session } from "node:inspector/promises";
import { join } from "node:path";
import { CACHE } from "./paths.mjs";

/** Self time by function, for each profiled side over all of its rounds. */
const totals = new Map();
const fileOf = (label) => `${label.toLowerCase().replace(/\W+/g, "-")}.cpuprofile`;

export function addProfile(label, profile) {
  writeFileSync(join(CACHE, fileOf(label)), JSON.stringify(profile));
  const times = totals.get(label) ?? new Map();
  totals.set(label, times);
  const frames = new Map(profile.nodes.map(({ id, callFrame }) => [id, callFrame]));
  profile.samples.forEach((id, at) => {
    const { functionName, url, lineNumber } = frames.get(id);
    const place = url && `${url.replace(/.*\/(node_modules|packages)\//, "")}:${lineNumber + 1}`;
    const name = `${functionName || "(anonymous)"} ${place}`;
    times.set(name, (times.get(name) ?? 0) + profile.timeDeltas[at]);
  });
}

export async function profiled(label, work) {
  const session = new Session();
  session.connect();
  await session.post("Profiler.enable");
  await session.post("Profiler.setSamplingInterval", { interval: 250 });
  await session.post("Profiler.start");
  const result = await work();
  addProfile(label, (await session.post("Profiler.stop")).profile);
  session.disconnect();
  return result;
}

export function printProfiles() {
  for (const [label, times] of totals) {
    const own = [...times].filter(([name]) => !name.includes("node:inspector"));
    const sum = own.reduce((total, [, time]) => total + time, 0);
    console.log(`\nSelf time of ${label}; its last round is in packages/bench/.cache/${fileOf(label)}`);
    for (const [name, time] of own.sort((a, b) => b[1] - a[1]).slice(0, 20)) {
      console.log(`${((time / sum) * 100).toFixed(1).padStart(6)}%  ${name}`);
    }
  }
}
