// Rounds, timing and the rows that a case gives back. A cost is always microseconds per item.
import { profiled } from "./profile.mjs";

export const options = JSON.parse(process.env.BENCH_OPTIONS ?? "{}");

/** A count or a duration, cut to a tenth under `--quick`. */
export const sized = (amount) => (options.quick ? Math.ceil(amount / 10) : amount);

export const median = (values) => {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
};
export const number = (value) =>
  Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 4 });

let profileAs;

/** Runs the measured part of a round: after a collection, and under the profiler if this side is ours. */
export function measured(work) {
  // A full collection would also discard optimised code, and so undo the warm-up.
  globalThis.gc({ type: "minor" });
  return profileAs ? profiled(profileAs, work) : work();
}

/** The cost of `work`. It may call its argument to start the clock afresh. */
export function timed(count, work) {
  return measured(async () => {
    let startedAt = performance.now();
    await work(() => {
      startedAt = performance.now();
    });
    return ((performance.now() - startedAt) * 1000) / count;
  });
}

/** Calls `task(0)` to `task(count - 1)` from a fixed number of callers. */
export async function concurrently(callers, count, task) {
  let next = 0;
  const caller = async () => {
    while (next < count) await task(next++);
  };
  await Promise.all(Array.from({ length: callers }, caller));
}

/**
 * Runs each side once a round, reversing the order each time, and gives each side's samples. A first round
 * warms up and is dropped. `--profile` covers the sides whose names start with "ours".
 */
export async function inTurn(label, sides, warmUps = Object.keys(sides)) {
  const names = Object.keys(sides);
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (const name of warmUps) await sides[name]();
  for (let round = 0; round < options.rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      profileAs = options.profile && name.startsWith("ours") ? `${label} ${name}` : undefined;
      samples[name].push(await sides[name]());
    }
  }
  profileAs = undefined;
  return samples;
}

/** Tries a peer on each setting, after a warm-up, and gives the one that cost least. */
export async function bestOf(settings, costOf) {
  if (options.quick) return settings[0];
  await costOf(settings[0]);
  const costs = [];
  for (const setting of settings) costs.push(await costOf(setting));
  return settings[costs.indexOf(Math.min(...costs))];
}

function ratioOf(over, under) {
  const ratios = over.map((value, round) => value / under[round]);
  return { median: median(ratios), min: Math.min(...ratios), max: Math.max(...ratios) };
}

export const rate = (cost) => `${number(1e6 / cost)}/s`;

const UNITS = {
  rate,
  µs: (cost) => `${number(cost)} µs`,
  ms: (cost) => `${number(cost / 1000)} ms`,
};

/** Ours beside a peer. The ratio is the peer's cost over ours, so more is better. */
export function peerRow({ label, peer, ours, theirs, unit = "rate", atLeast, settings }) {
  const ratio = ratioOf(theirs, ours);
  const [first, second] = [ours, theirs].map((costs) => UNITS[unit](median(costs)));
  const verdict = atLeast && { atLeast, target: `≥ ${number(atLeast)}x`, met: ratio.median >= atLeast };
  return { label, peer, first, second, ratio, ...verdict, settings };
}

/** One path at two sizes. The ratio is the larger's cost per item over the smaller's, so 1 is linear. */
export function growthRow({ label, per, sizes, small, large, atMost = 1.5 }) {
  const ratio = ratioOf(large, small);
  const [first, second] = [small, large].map(
    (costs, at) => `${UNITS.µs(median(costs))} (${sizes[at].toLocaleString("en-US")})`,
  );
  return { label, per, first, second, ratio, target: `≤ ${atMost}x`, met: ratio.median <= atMost };
}

/** Measures `costAt` at a usual size and at ten times that. */
export async function tenfold(label, per, usual, costAt) {
  const sizes = [sized(usual), sized(usual) * 10];
  const sides = { small: () => costAt(sizes[0]), ours: () => costAt(sizes[1]) };
  // Three small rounds, so that the compiler's work is not counted against the smaller size.
  const { small, ours } = await inTurn(label, sides, ["small", "small", "small"]);
  return growthRow({ label, per, sizes, small, large: ours });
}

/** Measures `costAcross` on loopback and across a round trip of 2 ms. The target is for the second. */
export async function nearAndFarRow(label, per, costAcross, atLeast) {
  const { ours, far } = await inTurn(label, { ours: () => costAcross(0), far: () => costAcross(2) }, [
    "ours",
  ]);
  const verdict = atLeast && {
    target: `≥ ${number(atLeast)}/s across 2 ms`,
    met: 1e6 / median(far) >= atLeast,
  };
  return { label, per, first: rate(median(ours)), second: rate(median(far)), ...verdict };
}

/** Megabytes that are still held after a collection, buffers included. */
export function heldMegabytes() {
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  return (heapUsed + external) / 1e6;
}

/** Whether a series has stopped growing: the peak of its last third against that of its middle third. */
export function levelRow(label, unit, series) {
  const third = Math.floor(series.length / 3);
  const [middle, last] = [series.slice(-2 * third, -third), series.slice(-third)].map((part) =>
    Math.max(...part),
  );
  const growth = last === middle ? 1 : last / middle;
  return {
    label,
    per: "peak of the middle third, then of the last",
    first: `${number(middle)} ${unit}`,
    second: `${number(last)} ${unit}`,
    ratio: { median: growth },
    target: "≤ 1.15x",
    met: growth <= 1.15,
    series: series.map((value) => Number(value.toPrecision(4))),
  };
}
