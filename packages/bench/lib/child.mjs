import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";

/** Starts a file of this folder as a process that answers one message at a time. */
export function startChild(file, forkOptions) {
  const child = fork(join(import.meta.dirname, file), { serialization: "advanced", ...forkOptions });
  const exited = once(child, "exit");
  return {
    async ask(message) {
      child.send(message);
      const died = exited.then(([code, signal]) =>
        Promise.reject(new Error(`${file} ended: ${signal ?? code}`)),
      );
      return (await Promise.race([once(child, "message"), died]))[0];
    },
    async stop() {
      if (child.connected) child.disconnect();
      await exited;
    },
  };
}

/** The child's side. It ends with its parent. */
export function answerWith(answer) {
  process.on("message", async (message) => process.send(await answer(message)));
  process.on("disconnect", () => process.exit());
}
