// Each provider's simulator, filled with `count` items and reached with no socket.
import { bottariClient } from "@hooks/bottari";
import { bottariEvent, bottariSimulator } from "@hooks/bottari/testing";
import { finchnodeClient } from "@hooks/finchnode";
import { finchnodeEvent, finchnodeSimulator } from "@hooks/finchnode/testing";

const baseUrl = "http://127.0.0.1";

export const SOURCES = {
  Bottari(count, { perMinute = 1, sdk = { bottariClient } } = {}) {
    const simulator = bottariSimulator();
    const ids = simulator.seedRows(count, { perMinute });
    const { token, fetch, clock, dataSourceId } = simulator;
    const client = sdk.bottariClient({ token, fetch, clock, baseUrl: `${baseUrl}/v1` });
    return {
      simulator,
      source: client.source({ dataSourceId }),
      catchUp: (position) => client.catchUp({ dataSourceId, since: new Date(0), ...position }),
      /** Changes one item, and gives the event that announces it. */
      edit(index, title = "Rewritten") {
        simulator.editRow(ids[index], { title });
        return bottariEvent("page.properties_updated", { entity: { id: ids[index], type: "page" } });
      },
    };
  },

  FinchNode(count, { perSubject = 20, categories = ["medications"], sdk = { finchnodeClient } } = {}) {
    const simulator = finchnodeSimulator();
    const subjects = Array.from(
      { length: Math.ceil(count / perSubject) },
      () => simulator.grantConsent({ categories }).subject,
    );
    function put(index, name) {
      const subject = subjects[index % subjects.length];
      const category = categories[Math.floor(index / subjects.length) % categories.length];
      simulator.putRecord({ subject, category, record: { id: `record-${index}`, name } });
      return subject;
    }
    for (let index = 0; index < count; index++) put(index, `Record ${index}`);
    const { apiKey, fetch, clock } = simulator;
    const client = sdk.finchnodeClient({ apiKey, fetch, clock, baseUrl: `${baseUrl}/api/v1` });
    return {
      simulator,
      source: client.source(),
      catchUp: (position) => client.catchUp(position),
      edit: (index) => finchnodeEvent("records.updated", { data: { subject: put(index, "Rewritten") } }),
    };
  },
};

export const COPY_TABLE = "CREATE TABLE copy (id text PRIMARY KEY, body text NOT NULL)";

/** A mirror's `apply` that upserts into `copy` in one statement. Nothing is deleted in these runs. */
export function applyTo({ db, run }) {
  const sql = `INSERT INTO copy SELECT key, value FROM ${db ? "json_each" : "json_each_text"}($1) WHERE true
    ON CONFLICT (id) DO UPDATE SET body = excluded.body`;
  return (changes, tx) => {
    const upserts = changes.filter(({ type }) => type === "upsert");
    return run(tx, sql, [
      JSON.stringify(Object.fromEntries(upserts.map(({ id, row, record }) => [id, row ?? record]))),
    ]);
  };
}
