// Both simulators: making changes, and delivering their events to an endpoint that fails each one once.
import assert from "node:assert/strict";
import { bottariSimulator } from "@hooks/bottari/testing";
import { finchnodeSimulator } from "@hooks/finchnode/testing";
import { tenfold, timed } from "../../lib/measure.mjs";

const simulators = {
  Bottari: [() => bottariSimulator({ pauseAfterFailures: Infinity }), (simulator) => simulator.createRow()],
  FinchNode: [finchnodeSimulator, (simulator) => simulator.grantConsent()],
};

export default async function () {
  const rows = [];
  for (const [provider, [create, change]] of Object.entries(simulators)) {
    const row = await tenfold(
      `${provider} simulator, a change and two attempts`,
      "event",
      300,
      async (count) => {
        const simulator = create();
        const seen = new Set();
        simulator.deliverTo(async (request) => {
          const { id } = await request.json();
          const status = seen.has(id) ? 200 : 500;
          seen.add(id);
          return new Response(null, { status });
        });
        const cost = await timed(count, async () => {
          for (let made = 0; made < count; made++) {
            change(simulator);
            // Each retry then falls due at a time of its own.
            await simulator.advance(1);
          }
          await simulator.settle();
        });
        assert.equal(simulator.deliveries.filter(({ status }) => status === "delivered").length, count);
        return cost;
      },
    );
    rows.push(row);
  }
  return rows;
}
