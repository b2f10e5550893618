import { expect, test } from "vitest";
import { clientOf, failure, setUp } from "../../test/support";

const PRIVATE = "private-marker";
const NEVER_TESTED = ["result_cap", "write_delay", "signature", "handshake", "event_types"];
const named = (report, status) =>
  report.facts.filter((fact) => fact.status === status).map(({ name }) => name);
const refusal = (status) => Response.json({ code: "validation_error", message: PRIVATE }, { status });

/** Checks a simulator whose queries `ask` can change or answer, and whose lists `answer` can change. */
async function checked({ ask = (_query) => {}, answer = (_list) => {}, ...switches } = {}) {
  const { sim, dataSourceId } = setUp({ dataSourceId: `${PRIVATE}-source`, ...switches });
  sim.seedRows(4);
  sim.trashRow("row-1");
  sim.createRow({ title: PRIVATE, properties: { [PRIVATE]: { type: "url", url: PRIVATE } } });
  const client = clientOf(sim, {
    async fetch(url, init) {
      const query = JSON.parse(init.body);
      const replaced = ask(query);
      if (replaced instanceof Response) return replaced;
      const response = await sim.fetch(url, { ...init, body: JSON.stringify(query) });
      const body = await response.json();
      if (response.ok) answer(body);
      return Response.json(body, response);
    },
  });
  const report = await client.check({ dataSourceId });
  expect(JSON.stringify(report)).not.toMatch(new RegExp(`${PRIVATE}|row-\\d|${sim.token}|localhost`));
  return report;
}

const eachRow = (change) => ({ answer: ({ results }) => results.forEach(change) });

test.each([{}, { cursor: "offset" }, { trashLists: "trashed_and_live" }])(
  "everything holds with %j",
  async (switches) => {
    const report = await checked(switches);
    expect(report).toMatchObject({ provider: "Bottari", ok: true, requests: 6 });
    expect(named(report, "untested")).toEqual(NEVER_TESTED);
  },
);

test.each([
  ["list_shape", "a renamed field", { answer: (list) => delete list.has_more }],
  ["list_shape", "a smaller page limit", { ask: (query) => query.page_size > 50 && refusal(400) }],
  ["paging", "an ignored size", { ask: (query) => delete query.page_size }],
  [
    "paging",
    "an ignored cursor",
    { ask: (query) => query.start_cursor !== "not-a-cursor" && delete query.start_cursor },
  ],
  ["paging", "a refused cursor", { ask: (query) => query.start_cursor && refusal(400) }],
  ["rejected_cursor", "a 404", { ask: (query) => query.start_cursor === "not-a-cursor" && refusal(404) }],
  ["sort", "the reverse", { answer: ({ results }) => results.reverse() }],
  ["time_filter", "an ignored filter", { ask: (query) => delete query.filter }],
  [
    "time_filter",
    "an exclusive filter",
    {
      ask({ filter }) {
        const time = filter?.last_edited_time;
        if (time) time.on_or_after = time.on_or_after.replace(".000Z", ".001Z");
      },
    },
  ],
  ["row_shape", "no properties", eachRow((row) => delete row.properties)],
  ["row_shape", "no in_trash", eachRow((row) => delete row.in_trash)],
  ["row_shape", "no time", eachRow((row) => delete row.last_edited_time)],
  ["row_shape", "other objects", eachRow((row) => Object.assign(row, { object: "data_source" }))],
  ["cell_types", "a new type", eachRow((row) => Object.assign(row.properties, { A: { type: "mood" } }))],
  [
    "cell_types",
    "odd text as a type",
    eachRow((row) => Object.assign(row.properties, { A: { type: PRIVATE } })),
  ],
  ["cell_types", "another shape", eachRow((row) => Object.assign(row.properties.Name, { title: PRIVATE }))],
  ["trash", "a refusal", { ask: (query) => query.in_trash && refusal(400) }],
  ["date_header", "none", { dateHeader: false }],
])("only %s fails, given %s", async (fact, _how, difference) => {
  const report = await checked(difference);
  expect([report.ok, named(report, "does_not_hold")]).toEqual([false, [fact]]);
});

test("a failure says what was seen, and what to set", async () => {
  const { facts } = await checked({ ask: (query) => query.in_trash && refusal(400) });
  expect(facts.find(({ name }) => name === "trash")).toMatchObject({
    note: "The query was answered with 400 validation_error.",
    override: expect.stringContaining('trash: "none"'),
  });
});

test("short pages are never taken for a failure", async () => {
  for (let seed = 1; seed <= 20; seed++) expect((await checked({ shortPageRate: 0.5, seed })).ok).toBe(true);
});

test("an empty data source leaves facts untested, and a wrong id or token is an error", async () => {
  const { sim, client, dataSourceId } = setUp();
  expect(named(await client.check({ dataSourceId }), "holds")).toEqual(["list_shape", "date_header"]);
  expect((await failure(client.check({ dataSourceId: "other" }))).status).toBe(404);
  expect((await failure(clientOf(sim, { token: "wrong" }).check({ dataSourceId }))).status).toBe(401);
});
