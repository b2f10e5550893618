import { expect, test } from "vitest";
import { setUp } from "../../test/support";
import { bottariEvent } from "../testing";

const ours = "1f2e3d4c-5b6a-4798-8a9b-0c1d2e3f4a5b";
const inside = (parent, type = "page.properties_updated") => bottariEvent(type, { data: { parent } });
const row = (type, data_source_id = ours) => inside({ id: "db", type: "database", data_source_id }, type);
const unrecognized = (payload) => ({ type: "unrecognized", id: "e", payload });
const read = ["read", "read-late after 60000"];
const compare = [...read, "compare", "compare-late after 60000"];
const claim = (kind) => [`claim ${kind}`, `claim-late ${kind} after 60000`];

function wakes(event, dataSourceId = ours) {
  const source = setUp().client.source({ dataSourceId });
  return source
    .tasksFor(event)
    .map(({ key, afterMs }) => key.slice(0, 2).join(" ") + (afterMs ? ` after ${afterMs}` : ""));
}

test.each([
  ["an edit", row("page.properties_updated"), read],
  ["a new row", row("page.created"), read],
  ["trashing", row("page.deleted"), claim("trashed")],
  ["a restore", row("page.undeleted"), claim("arrived")],
  ["a move that names another parent", row("page.moved", "other"), claim("left")],
  ["a move to this source", row("page.moved"), claim("arrived")],
  [
    "a move to a database",
    inside({ id: "db", type: "database" }, "page.moved"),
    [...claim("left"), ...claim("arrived")],
  ],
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
    expect(client.source({ dataSourceId: typed }).identity).toEqual(
      client.source({ dataSourceId: ours }).identity,
    );
  },
);

test("letter case matters in an id that is not a UUID", () => {
  expect(wakes(row("page.created", "exampledb001"), "exampleDb001")).toEqual([]);
});
