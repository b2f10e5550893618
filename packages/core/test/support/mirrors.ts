import { bottariClient } from "@hooks/bottari";
import { bottariSimulator } from "@hooks/bottari/testing";
import { onTestFinished } from "vitest";

export const [MINUTE, DAY] = [60_000, 86_400_000];

const titleOf = (row) => row.properties.Name.title[0].plain_text;

/** A Bottari workspace whose events are only recorded, and a table of titles to copy it to. */
export function workspace(options = {}) {
  const simulator = bottariSimulator(options);
  simulator.deliverTo(() => new Response());
  const { token, fetch, clock } = simulator;
  const copy = new Map();
  return {
    simulator,
    copy,
    client: (more = {}) =>
      bottariClient({ token, fetch, clock, baseUrl: "http://localhost/v1", maxRetries: 0, ...more }),
    lastEvent: () => simulator.deliveries.at(-1).event,
    titles: (where = {}) => new Map(simulator.rows(where).map((row) => [row.id, titleOf(row)])),
    write(changes) {
      for (const change of changes) {
        if (change.type === "upsert") copy.set(change.id, titleOf(change.row));
        else copy.delete(change.id);
      }
    },
  };
}

/** Runs a mirror or a group until the test ends, or until the function that this gives is called. */
export function start(mirror, pollMs = 10) {
  const controller = new AbortController();
  const running = mirror.run({ signal: controller.signal, pollMs });
  const stop = () => {
    controller.abort();
    return running;
  };
  onTestFinished(stop);
  return stop;
}
