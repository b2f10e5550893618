import { expect, test } from "vitest";
import { bottariEventSchema, bottariEventSchemas, bottariWebhooks } from "./index";
import { bottariEvent, signBottari } from "./testing";

const secret = "test-secret";
const read = async (event) => bottariWebhooks({ secret }).verify(await signBottari(event, { secret }));
const types = Object.keys(bottariEventSchemas);

test("there are 23 types", () => expect(types).toHaveLength(23));

test.each(types)("%s is read as itself, with unknown fields kept", async (type) => {
  const built = bottariEvent(type);
  const event = {
    ...built,
    extra: 1,
    entity: { id: "e", type: "new_kind", more: 2 },
    data: { ...built.data, x: [3] },
  };
  expect(await read(event)).toEqual(event);
  expect(bottariEventSchema.parse(event)).toEqual(event);
  expect(bottariEventSchemas[type].safeParse({ ...event, type: "view.created" }).success).toBe(false);
});

test("an event needs no assumed envelope field", async () => {
  const event = {
    id: "e",
    type: "page.locked",
    attempt_number: 1,
    entity: { id: "p" },
    data: { parent: { id: "d" } },
  };
  expect(await read(event)).toEqual(event);
});

test("a new enum value is kept", async () => {
  const updated_properties = [{ id: "a", name: null, action: "renamed" }];
  const event = bottariEvent("data_source.schema_updated", { data: { updated_properties } });
  expect(await read(event)).toEqual(event);
});

test.each([
  ["a new type", { type: "view.created" }],
  ["a type named like an inherited member", { type: "constructor" }],
  ["no type", { type: undefined }],
  ["no entity", { entity: undefined }],
  ["data of another shape", { data: "text" }],
])("%s is unrecognized, with nothing dropped", async (_, change) => {
  const payload = { ...bottariEvent("page.created"), ...change };
  expect(await read(payload)).toEqual({ type: "unrecognized", id: payload.id, payload });
});

test("odd optional values are set aside", async () => {
  const parent = { id: "d", data_source_id: 7 };
  const event = await read(
    bottariEvent("page.created", { authors: "nobody", workspace_name: null, data: { parent } }),
  );
  expect(event).toMatchObject({ type: "page.created" });
  expect(event.data).toEqual({ parent: { id: "d" } });
  expect(event.unreadable).toEqual({
    authors: "nobody",
    workspace_name: null,
    "data.parent.data_source_id": 7,
  });
});
