import { fork } from "node:child_process";
import { once } from "node:events";

/** Starts `replica.mjs`, and resolves when it listens. */
export async function startReplica(config) {
  const child = fork(new URL("./replica.mjs", import.meta.url), [JSON.stringify(config)], { execArgv: [] });
  const exited = once(child, "exit");
  const started = [];
  child.on("message", (message) => message.started && started.push(message.started));
  const [{ port }] = await Promise.race([
    once(child, "message"),
    exited.then(([code]) => Promise.reject(new Error(`A replica exited with ${code} before it listened`))),
  ]);
  return {
    url: `http://127.0.0.1:${port}/`,
    /** The ids of the announced events whose handler has started. */
    started,
    exited,
    signal: (name) => child.kill(name),
    kill() {
      child.kill("SIGKILL");
      return exited;
    },
  };
}
