// The requests that a Bottari mirror of 2,000 rows makes when it is quiet, edited, or near to others' moves.
import "../../lib/virtual-time.mjs";
import assert from "node:assert/strict";
import { bottariClient } from "@hooks/bottari";
import { bottariSimulator } from "@hooks/bottari/testing";
import { boundRow, duration } from "../../lib/bounds.mjs";
import { slowly, startMirror } from "../../lib/running-mirror.mjs";
import { clock, MINUTE, play, SECOND, sleep } from "../../lib/virtual-time.mjs";

async function life() {
  const simulator = bottariSimulator({ clock, requestsPerSecond: 3 });
  const { token, dataSourceId } = simulator;
  const ids = simulator.seedRows(2000);
  const [there, elsewhere] = [simulator.addDataSource(), simulator.addDataSource()];
  const unrelated = simulator.seedRows(60, { dataSourceId: there });
  simulator.deliverTo(() => new Response());
  const editedAt = new Map();
  let slowestMs = 0;
  const mirror = startMirror(
    () =>
      bottariClient({ token, baseUrl: "http://127.0.0.1/v1", fetch: slowly(simulator.fetch) }).source({
        dataSourceId,
      }),
    (changes) => {
      for (const { id } of changes) {
        slowestMs = Math.max(slowestMs, Date.now() - (editedAt.get(id) ?? Infinity));
        editedAt.delete(id);
      }
    },
  );
  await mirror.loaded();
  await sleep(MINUTE);

  async function requestsFor(times, everyMs, act, afterMs = 0) {
    const before = simulator.requestCount();
    for (let index = 0; index < times; index++) {
      if (act?.(index)) await mirror.tell(simulator);
      await sleep(everyMs);
    }
    await sleep(afterMs);
    return simulator.requestCount() - before;
  }
  const quiet = await requestsFor(60, MINUTE);
  const moves = await requestsFor(60, MINUTE, (index) => !simulator.moveRow(unrelated[index], elsewhere));
  const edit = (index) => editedAt.set(simulator.editRow(ids[index], { title: "Edited" }).id, Date.now());
  const edits = await requestsFor(1000, SECOND, edit, 2 * MINUTE);
  assert.equal(editedAt.size, 0);
  await mirror.stop();
  return { quiet, moves, edits, slowestMs };
}

export default async function () {
  const { quiet, moves, edits, slowestMs } = await play(life);
  const per = "2,000 rows";
  return [
    boundRow("Bottari: requests in a quiet hour", per, quiet, 24),
    boundRow("Requests in an hour with an unrelated move each minute", per, moves, 24),
    boundRow("Requests for 1,000 edits, one a second", per, edits, 400),
    boundRow("The slowest of those edits reaches `apply`", per, slowestMs, 15 * SECOND, duration),
  ];
}
