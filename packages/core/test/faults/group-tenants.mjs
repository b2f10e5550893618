// Tenants whose data changes at random, on the real clock. `undo` takes back what a change of a mirror's did.
import { setTimeout as sleep } from "node:timers/promises";
import { bottariSimulator } from "@hooks/bottari/testing";
import { finchnodeSimulator } from "@hooks/finchnode/testing";

const clock = { now: () => Date.now(), advance() {}, sleep };
const CATEGORIES = ["labs", "vitals", "claims"];

const pickWith = (random) => (items) => items[Math.floor(random() * items.length)];

async function bottari(random) {
  const pick = pickWith(random);
  const simulator = bottariSimulator({ clock });
  const ids = [simulator.dataSourceId, simulator.addDataSource()];
  for (const dataSourceId of ids) simulator.seedRows(120, { dataSourceId });
  const live = () => ids.flatMap((dataSourceId) => simulator.rows({ dataSourceId })).map(({ id }) => id);
  const trash = new Set();
  const restore = (id) => trash.delete(id) && simulator.restoreRow(id);
  // Two titles, so that within a minute a row often becomes just what it was.
  const edit = (id) => simulator.editRow(id, { title: pick(["Heads", "Tails"]) });
  const changes = [
    () => simulator.createRow({ dataSourceId: pick(ids) }),
    edit,
    () => edit(pick(live().sort().slice(0, 3))),
    (id) => trash.add(id) && simulator.trashRow(id),
    () => restore(pick([...trash])),
    (id) => pick([simulator.purgeRow, edit])(id),
    (id) => simulator.moveRow(id, ids[Number(simulator.rows().some((row) => row.id === id))]),
  ];
  return {
    simulator,
    ids,
    config: { provider: "bottari", token: simulator.token, baseUrl: await simulator.listen() },
    change: () => pick(changes)(pick(live())),
    undo({ type, id, isNew }) {
      if (type === "delete") restore(id);
      else if (live().includes(id)) (isNew ? simulator.purgeRow : edit)(id);
    },
    rowsOf: (dataSourceId) => new Map(simulator.rows({ dataSourceId }).map((row) => [row.id, row])),
  };
}

async function finchnode(random) {
  const pick = pickWith(random);
  const simulator = finchnodeSimulator({ clock });
  const grants = new Map();
  const anyone = () => pick([...grants.keys()]);
  const put = (subject) => simulator.putRecord({ subject, category: pick(CATEGORIES) });
  function grant(subject) {
    const granted = simulator.grantConsent({ subject, categories: CATEGORIES });
    grants.set(granted.subject, granted);
    for (let count = 0; count < 3; count++) put(granted.subject);
  }
  function end(how) {
    const subject = anyone();
    if (grants.size < 4) return grant();
    grants.delete(subject);
    how({ subject });
    if (random() < 0.5) grant(subject);
  }
  function withRecord(act, id) {
    const records = simulator.sharedRecords();
    const found = id ? records.find((each) => each.id === id) : pick(records);
    if (found) act({ subject: found.subject, category: found.category, id: found.id });
  }
  const amend = ({ id, ...feed }) => simulator.putRecord({ ...feed, record: { id, value: pick([1, 2]) } });
  for (let count = 0; count < 5; count++) grant();
  const changes = [
    () => put(anyone()),
    () => withRecord(amend),
    () => withRecord(simulator.deleteRecord),
    () => end(pick([simulator.revokeConsent, simulator.requestDeletion])),
  ];
  return {
    simulator,
    ids: ["charts"],
    config: { provider: "finchnode", apiKey: simulator.apiKey, baseUrl: await simulator.listen() },
    change: () => pick(changes)(),
    undo({ type, subject, id }) {
      if (type === "upsert") withRecord(simulator.deleteRecord, id);
      else if (!grants.has(subject)) grant(subject);
    },
    rowsOf: () =>
      new Map(
        simulator.sharedRecords().map((each) => [`${each.subject}/${each.category}/${each.id}`, each.record]),
      ),
  };
}

/** Every third tenant is FinchNode's. Each of the others has two Bottari data sources. */
export async function startTenants(count, random) {
  const tenants = {};
  for (let index = 0; index < count; index++) {
    const tenant = await (index % 3 === 2 ? finchnode : bottari)(random);
    tenant.simulator.deliverTo(() => new Response());
    tenants[`tenant-${index}`] = tenant;
  }
  return tenants;
}
