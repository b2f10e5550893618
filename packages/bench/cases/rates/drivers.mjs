// Acknowledgements, and events in the client's own transaction, together and alone, on each client.
import assert from "node:assert/strict";
import { inBatches } from "@hooks/core";
import { DRIVERS } from "../../lib/drivers.mjs";
import { workUntilCommitted } from "../../lib/effects.mjs";
import { deliveries } from "../../lib/events.mjs";
import { deliver, readyInbox } from "../../lib/inbox.mjs";
import { inTurn, median, rate, sized, timed } from "../../lib/measure.mjs";
import { withStore } from "../../lib/stores.mjs";

const count = sized(8000);
const loneCount = sized(1000);

async function costs(db, { open, execute }) {
  const { store, close } = await open(db);
  const inbox = await readyInbox(store);
  const all = deliveries(count + loneCount);
  const lone = all.splice(count);
  const acknowledging = await timed(count, () => deliver(inbox, all));
  const handlerFor = (onCommit) =>
    inBatches(async (batch, { transaction }) => {
      const rows = batch.map(({ event }) => `('${event.id}')`);
      await transaction((tx) => execute(tx, `INSERT INTO effects VALUES ${rows}`));
      onCommit(batch);
    });
  const committing = await timed(count, () => workUntilCommitted(inbox, count, handlerFor));
  await deliver(inbox, lone);
  const loneHandlerFor =
    (onCommit) =>
    async (event, { transaction }) => {
      await transaction((tx) => execute(tx, `INSERT INTO effects VALUES ('${event.id}')`));
      onCommit([event]);
    };
  const oneByOne = await timed(loneCount, () => workUntilCommitted(inbox, loneCount, loneHandlerFor));
  assert.equal((await inbox.status()).pending, 0);
  await close?.();
  return { acknowledging, committing, oneByOne };
}

export default async function () {
  const rows = [];
  for (const [name, driver] of Object.entries(DRIVERS)) {
    const side = (roundTripMs) => () => withStore(driver.kind, (db) => costs(db, driver), { roundTripMs });
    const samples = await inTurn(
      name,
      { ours: side(0), ...(driver.kind === "PostgreSQL" && { far: side(2) }) },
      ["ours"],
    );
    for (const [field, per] of [
      ["acknowledging", "acknowledgements, 64 callers"],
      ["committing", "events committed by `inBatches`"],
      ["oneByOne", "events committed one by one"],
    ]) {
      const [first, second] = [samples.ours, samples.far].map(
        (rounds) => rounds && rate(median(rounds.map((round) => round[field]))),
      );
      rows.push({ label: name, per, first, second });
    }
  }
  rows[0].settings =
    "Clients: deliveries go to `handle`, with no HTTP. Kysely is given its `pool`, and Prisma is not. The handlers' statements have no parameters. PGlite is in memory.";
  return rows;
}
