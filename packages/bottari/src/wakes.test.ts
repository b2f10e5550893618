import { expect, test } from "vitest";
import { setUp } from "../test/support";
import { bottariEvent } from "./testing";

const ours = "1f2e3d4c-5b6a-4798-8a9b-0c1d2e3f4a5b";
const inside = (parent, type = "page.properties_updated") => bottariEvent(type, { data: { parent } });
const row = (type, data_source_id = ours) => inside({ id: "db", type: "database", data_source_id }, type);
const unrecognized = (payload) => ({ type: "unrecognized", id: "e", payload });
const read = [{ afterMs: undefined }, { afterMs: 60_000 }];
const compare = [...read, { compare: true }, { compare: true, afterMs: 60_000 }];

function wakes(event, dataSourceId = ours) {
  const source = setUp().client.source({ dataSourceId });
  return source.wakesFor(event).map(({ afterMs, compare }) => ({ afterMs, compare }));
}

test.each([
  ["an edit", row("page.properties_updated"), read],
  ["a new row", row("page.created"), read],
  ["trashing", row("page.deleted"), compare],
  ["a restore", row("page.undeleted"), compare],
  ["a move that names another parent", row("page.moved", "other"), compare],
  ["a row whose parent is only a database", inside({ id: "db", type: "database" }), read],
  ["a row whose parent has no type", inside({ id: "db" }), read],
  ["a row whose parent is the data source", inside({ id: ours, type: "data_source" }), read],
  ["a schema change", bottariEvent("data_source.schema_updated", { entity: { id: ours } }), compare],
  ["a new kind of row event", unrecognized({ ...row("page.deleted"), type: "page.purged" }), compare],
  ["an unreadable row event", unrecognized({ type: "page.created" }), read],
  ["another source's row", row("page.deleted", "other"), []],
  ["a row whose parent is another data source", inside({ id: "other", type: "data_source" }), []],
  ["another source's schema", bottariEvent("data_source.schema_updated"), []],
  ["a page that is not a row", inside({ id: "p", type: "page" }), []],
  ["a comment", bottariEvent("comment.created"), []],
  ["a FinchNode event", { id: "evt_1", type: "records.updated", data: { subject: "u_1" } }, []],
  ["an unrecognized FinchNode event", unrecognized({ object: "event", type: "sync.paused" }), []],
])("%s", (_, event, expected) => expect(wakes(event)).toEqual(expected));

test.each([ours.replaceAll("-", ""), ours.toUpperCase(), ` ${ours}\n`])(
  "the id %j is the same source",
  (typed) => {
    const { client } = setUp();
    expect(wakes(row("page.created"), typed)).toEqual(read);
    expect(client.source({ dataSourceId: typed }).identity()).toEqual(
      client.source({ dataSourceId: ours }).identity(),
    );
  },
);

test("letter case matters in an id that is not a UUID", () => {
  expect(wakes(row("page.created", "exampledb001"), "exampleDb001")).toEqual([]);
});
