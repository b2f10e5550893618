import { fork } from "node:child_process";
import { once } from "node:events";

/** A time that every process on the machine agrees on. */
export const monotonicMs = () => Number(process.hrtime.bigint()) / 1e6;

/** Starts a replica, and resolves when it listens. */
export async function startReplica(config, program = new URL("./replica.mjs", import.meta.url)) {
  const child = fork(program, [JSON.stringify(config)], { execArgv: [] });
  const exited = once(child, "exit");
  const started = [];
  const attempts = [];
  child.on("message", (message) => {
    if (message.started) started.push(message.started);
    if (message.attempt) attempts.push(message.attempt);
  });
  const [{ port }] = await Promise.race([
    once(child, "message"),
    exited.then(([code]) => Promise.reject(new Error(`A replica exited with ${code} before it listened`))),
  ]);
  return {
    url: `http://127.0.0.1:${port}/`,
    /** The ids of the announced events whose handler has started. */
    started,
    /** Each attempt at a keyed event that has ended: its `key`, `startedAt`, `endedAt` and `committed`. */
    attempts,
    pid: child.pid,
    exited,
    /** Has the application keep `connections` of its pool busy `forMs`, with queries of `queryMs` each. */
    usePool: (load) => child.send(load),
    signal: (name) => child.kill(name),
    kill() {
      child.kill("SIGKILL");
      return exited;
    },
  };
}
