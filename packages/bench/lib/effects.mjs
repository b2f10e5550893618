// The application's side of "exactly once": one row for each event, in a table of its own.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { inBatches } from "@hooks/core";

export const CREATE_EFFECTS = "CREATE TABLE effects (id text PRIMARY KEY, subject text NOT NULL)";
export const INSERT_EFFECTS = "INSERT INTO effects SELECT * FROM unnest($1::text[], $2::text[])";
export const effectsOf = (events) => [events.map(({ id }) => id), events.map(({ data }) => data.subject)];

/** Handlers that call `onCommit` with the events that they have committed. */
export const writeInBatches = (onCommit, settings) =>
  inBatches(async (deliveries, { transaction }) => {
    const events = deliveries.map(({ event }) => event);
    await transaction((tx) => tx.query(INSERT_EFFECTS, effectsOf(events)));
    onCommit(events);
  }, settings);

export const writeOneByOne =
  (onCommit) =>
  async (event, { transaction }) => {
    await transaction((tx) =>
      tx.query("INSERT INTO effects VALUES ($1, $2)", [event.id, event.data.subject]),
    );
    onCommit([event]);
  };

/** Waits until `count` rows are committed. It asks the database only once `handled()` says that they should be. */
export async function untilCommitted({ value }, count, handled) {
  const giveUpAt = Date.now() + 120_000;
  while (handled() < count || (await value("SELECT count(*) FROM effects")) < count) {
    assert.ok(Date.now() < giveUpAt, `Only ${handled()} of ${count} events were handled.`);
    await sleep(1);
  }
}

/** Runs a worker until it has committed `count` events. `handlerFor` takes the function to call with them. */
export async function workUntilCommitted(inbox, count, handlerFor, settings) {
  const stop = new AbortController();
  let committed = 0;
  const handler = handlerFor((events) => {
    committed += events.length;
    if (committed >= count) stop.abort();
  });
  await inbox.work(handler, { ...settings, signal: stop.signal });
  assert.equal(committed, count);
}
