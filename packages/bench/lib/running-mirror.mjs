// A mirror with default settings on virtual time. Its events come from another process, and a request takes 100 ms.
import assert from "node:assert/strict";
import { createMirror, memoryStore } from "@hooks/core";
import { SECOND, sleep } from "./virtual-time.mjs";

export const slowly = (fetch) => async (url, init) => {
  await sleep(100);
  return fetch(url, init);
};

export function startMirror(makeSource, apply) {
  const errors = [];
  const options = { store: memoryStore(), name: "bench", apply, onError: (error) => errors.push(error) };
  const stopping = new AbortController();
  const running = createMirror({ ...options, source: makeSource() }).run({ signal: stopping.signal });
  const elsewhere = createMirror({ ...options, source: makeSource() });
  return {
    status: elsewhere.status,
    /** Delivers the simulator's latest event. */
    tell: (simulator) => elsewhere.notify(simulator.deliveries.at(-1).event),
    async loaded() {
      while (!(await elsewhere.status()).lastCompleteAt) await sleep(5 * SECOND);
    },
    async stop() {
      stopping.abort();
      await running;
      assert.deepEqual(errors, []);
    },
  };
}
