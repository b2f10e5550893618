// Keyed ordering: many keys, one hot key, and other keys' events behind the long line of a stuck one.
import assert from "node:assert/strict";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox, workOff } from "../../lib/inbox.mjs";
import { tenfold } from "../../lib/measure.mjs";
import { SQL_STORES, withStore } from "../../lib/stores.mjs";

const key = (event) => event.data.subject;

const spreadOver = (keysFor) => async (store, count) => {
  const inbox = await readyInbox(store, { key });
  const all = deliveries(count, (index) => ({ subject: index % keysFor(count) }));
  await deliver(inbox, all, 1000);
  const running = new Set();
  async function handler(event) {
    assert.ok(!running.has(key(event)), "Two events with one key ran together.");
    running.add(key(event));
    await new Promise(setImmediate);
    running.delete(key(event));
  }
  return workOff(inbox, count, { handler });
};

/** As many other events as are in the line. Walking the line once is linear; at every take, it is not. */
async function behindStuckKey(store, line) {
  const others = line;
  const inbox = await readyInbox(store, { key });
  const all = deliveries(line + others, (index) => ({ subject: index < line ? 0 : index }));
  // A worker that hangs: it takes the key's first event and never settles it.
  await deliver(inbox, all.slice(0, 1));
  assert.equal(
    (await store.take({ queue: "finchnode", token: "stuck", leaseMs: 600_000, limit: 1 })).length,
    1,
  );
  await deliver(inbox, all.slice(1, line), 1000);
  await deliver(inbox, all.slice(line), 1000);
  return workOff(inbox, others, { left: line });
}

export default async function () {
  const shapes = [
    ["Four events to a key", "event", 500, spreadOver((count) => Math.ceil(count / 4))],
    ["One hot key", "event", 100, spreadOver(() => 1)],
    ["Other keys behind a stuck key's equally long line", "event", 1000, behindStuckKey],
  ];
  const rows = [];
  for (const [name, per, usual, cost] of shapes) {
    for (const kind of ["memory", ...SQL_STORES]) {
      rows.push(
        await tenfold(`${name}, ${kind}`, per, usual, (size) =>
          withStore(kind, ({ store }) => cost(store, size)),
        ),
      );
    }
  }
  return rows;
}
