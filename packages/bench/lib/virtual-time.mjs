// Replaces the process's clock and timers, so that hours pass in seconds. Import it before anything that keeps a timer.
const realImmediate = globalThis.setImmediate;
const timers = new Set();
let time = Date.UTC(2027, 0, 4);
let immediates = 0;

export const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];

function addTimer(task, ms, repeats) {
  const timer = { task, at: time + Math.max(1, ms ?? 0), every: repeats && ms };
  timers.add(timer);
  return timer;
}

Date.now = () => time;
globalThis.setTimeout = (task, ms) => addTimer(task, ms, false);
globalThis.setInterval = (task, ms) => addTimer(task, ms, true);
globalThis.clearTimeout = (timer) => timers.delete(timer);
globalThis.clearInterval = globalThis.clearTimeout;
globalThis.setImmediate = (task) => {
  immediates++;
  return realImmediate(() => {
    immediates--;
    task();
  });
};

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** For the simulators. */
export const clock = {
  now: () => time,
  advance(ms) {
    time += ms;
  },
  sleep,
};

/** Lets time pass until `story` has ended. Time moves only when nothing is left to run. */
export async function play(story) {
  let ended = false;
  const result = story().finally(() => {
    ended = true;
  });
  result.catch(() => {});
  for (;;) {
    do await new Promise(realImmediate);
    while (immediates > 0);
    if (ended) return result;
    let next;
    for (const timer of timers) if (!next || timer.at < next.at) next = timer;
    time = Math.max(time, next.at);
    if (next.every) next.at = time + next.every;
    else timers.delete(next);
    next.task();
  }
}
