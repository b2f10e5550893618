import type { BottariSimulator } from "@hooks/bottari/testing";
import type { FinchnodeSimulator, Grant } from "@hooks/finchnode/testing";
import type { Database } from "better-sqlite3";
import type { Application } from "./application";

export interface Stage {
  bottari: BottariSimulator;
  finchnode: FinchnodeSimulator;
  application: Application;
  db: Database;
  say(line: string): void;
}

/** The number of rows and records that the copy lacks, holds wrongly, or should not hold. */
function differences({ bottari, finchnode, db }: Stage): number {
  const copy = db.prepare("SELECT id, json FROM rows UNION ALL SELECT id, json FROM records").raw().all();
  const held = new Map(copy as [string, string][]);
  const source = [...bottari.rows(), ...finchnode.sharedRecords().map(({ record }) => record)];
  const wanted = new Map(source.map((item) => [item.id, JSON.stringify(item)]));
  return [...new Set([...held.keys(), ...wanted.keys()])].filter((id) => held.get(id) !== wanted.get(id))
    .length;
}

/** Normal traffic, an outage, and recovery. Gives whether the copy ends equal to the source. */
export async function tellStory(stage: Stage): Promise<boolean> {
  const { bottari, finchnode, application, say } = stage;
  const count = (deliveries: readonly { status: string }[], status: string): number =>
    deliveries.filter((delivery) => delivery.status === status).length;

  function addPatient(): Grant {
    const grant = finchnode.grantConsent({ categories: ["labs", "medications"] });
    for (const name of ["Glucose", "Sodium", "Potassium"]) {
      finchnode.putRecord({ subject: grant.subject, category: "labs", record: { name } });
    }
    return grant;
  }

  async function deliver(): Promise<void> {
    await bottari.settle();
    await finchnode.settle();
  }

  const origin = await application.start();
  bottari.deliverTo(`${origin}/bottari`);
  finchnode.deliverTo(`${origin}/finchnode`);

  say("1. Both providers deliver over HTTP, with duplicates and out of order.");
  const ids = Array.from({ length: 30 }, (_, n) => bottari.createRow({ title: `Row ${n + 1}` }).id);
  const [stays, leaves] = [addPatient(), addPatient(), addPatient()];
  await deliver();
  const sent = [...bottari.deliveries, ...finchnode.deliveries];
  const first = await application.work();
  say(
    `   ${sent.flatMap(({ answers }) => answers).length} deliveries of ${sent.length} events; the handlers ran ${first.events} times.`,
  );
  say(`   Differences between the local copy and the source: ${differences(stage)}.\n`);

  say("2. The receiver goes down, and the data keeps changing.");
  await application.stop();
  const downAt = bottari.clock.now();
  for (const id of ids.slice(0, 8)) bottari.editRow(id, { title: "Edited during the outage" });
  for (const id of ids.slice(8, 11)) bottari.trashRow(id);
  for (const id of ids.slice(11, 13)) bottari.purgeRow(id);
  finchnode.putRecord({ subject: stays.subject, category: "medications", record: { name: "Metformin" } });
  finchnode.revokeConsent(leaves);
  addPatient();
  await deliver();
  const hours = Math.round((bottari.clock.now() - downAt) / 3_600_000);
  say(
    `   After ${hours} simulated hours, Bottari has ${bottari.isPaused() ? "paused" : "not paused"} the subscription and dropped ${count(bottari.deliveries, "dropped")} events.`,
  );
  say(
    `   FinchNode has moved ${count(finchnode.deliveries, "dead_letter")} to its dead letters, a revoked consent among them.`,
  );
  say(`   Differences: ${differences(stage)}.\n`);

  say("3. The receiver returns. No event is sent again, so the mirrors catch up.");
  await application.start();
  await deliver();
  const last = await application.work();
  await application.stop();
  const left = differences(stage);
  say(`   ${last.events} events, ${last.changes} changes applied. Differences: ${left}.\n`);

  const size = `${bottari.rows().length} rows and ${finchnode.sharedRecords().length} records`;
  say(left === 0 ? `The local copy equals the source: ${size}.` : "The local copy differs from the source.");
  return left === 0 && first.events === sent.length;
}
