import { afterAll, expect, test, vi } from "vitest";
import * as z from "zod";
import { collect, setUp } from "../test/support";
import { bottariEventSchema, bottariRowSchema, plainValues } from ".";
import { bottariEvent } from "./testing";

vi.stubEnv("TZ", "Asia/Seoul");
afterAll(() => void vi.unstubAllEnvs());

const rowWith = (cell) => ({ id: "r", last_edited_time: "2026-01-01T00:00:00Z", properties: { Cell: cell } });
const at = (start, end = null, allDay = false) => ({
  start: new Date(start),
  end: end && new Date(end),
  allDay,
});
const user = { object: "user", id: "u1", name: "User A" };
const cutOff = { type: "relation", relation: [{ id: "r1" }], has_more: true };
const unreadable = { unreadable: true };

test.each([
  ["title", [{ plain_text: "Row " }, { plain_text: "1" }], "Row 1"],
  ["rich_text", [], ""],
  ["number", 0, 0],
  ["number", null, null],
  ["checkbox", false, false],
  ["url", null, null],
  ["email", "a@b.example", "a@b.example"],
  ["phone_number", "0", "0"],
  ["select", null, null],
  ["status", { name: "Open" }, "Open"],
  ["multi_select", [{ name: "A, B" }, { name: "C" }], ["A, B", "C"]],
  ["date", null, null],
  ["date", { start: "2026-01-01", end: "2026-01-02" }, at("2026-01-01T00:00Z", "2026-01-02T00:00Z", true)],
  ["date", { start: "2026-01-01T09:00:00.000-05:00", time_zone: "Asia/Tokyo" }, at("2026-01-01T14:00Z")],
  ["date", { start: "2026-01-01T09:00:00" }, at("2026-01-01T09:00Z")],
  ["date", { start: "2026-01-01T09:00", time_zone: "Asia/Kolkata" }, at("2026-01-01T03:30Z")],
  ["date", { start: "2026-03-08T03:30:00", time_zone: "America/New_York" }, at("2026-03-08T07:30Z")],
  ["date", { start: "2026-01-01T09:00", time_zone: "Nowhere" }, unreadable],
  ["date", { start: "2026-02-30" }, unreadable],
  ["date", { start: "2026-01-01", end: "2026-04-31T09:00Z" }, unreadable],
  ["date", { start: "2028-02-29T23:00-05:00" }, at("2028-03-01T04:00Z")],
  ["date", { start: "May 5" }, unreadable],
  ["created_time", "2026-01-01T00:00:00.000Z", new Date("2026-01-01")],
  ["last_edited_time", "2026-01-02T00:00:00.000Z", new Date("2026-01-02")],
  ["people", [user, { object: "group", id: "g1", name: null }], ["u1", "g1"]],
  ["created_by", user, "u1"],
  ["last_edited_by", user, "u1"],
  ["relation", [{ id: "r1" }], ["r1"]],
  ["files", [{ type: "external", external: { url: "https://a.example" } }], ["https://a.example"]],
  ["unique_id", { prefix: "TASK", number: 7 }, "TASK-7"],
  ["place", { lat: 1, lon: 2 }, { lat: 1, lon: 2 }],
  ["verification", { state: "expired" }, "expired"],
  ["button", {}, null],
  ["formula", { type: "boolean", boolean: false }, false],
  ["formula", { type: "string", string: "7" }, "7"],
  ["formula", { type: "date", date: { start: "2026-01-01" } }, at("2026-01-01", null, true)],
  ["rollup", { type: "number", number: 3 }, 3],
  [
    "rollup",
    { type: "array", array: [{ type: "number", number: 2 }, cutOff] },
    [2, { cutOff: true, ids: ["r1"] }],
  ],
  ["rollup", { type: "incomplete", incomplete: {} }, unreadable],
  ["brand_new", 1, unreadable],
  ["constructor", 1, unreadable],
])("%s %j has a value, and fits the row's schema", (type, value, plain) => {
  const row = rowWith({ id: "p", type, [type]: value });
  expect(plainValues(row)).toEqual({ Cell: plain });
  expect(bottariRowSchema.parse(row)).toEqual(row);
});

test("a relation that was cut short fails a schema that expects a list", () => {
  const schema = z.object({ Cell: z.array(z.string()) });
  expect(schema.safeParse(plainValues(rowWith(cutOff))).success).toBe(false);
  expect(schema.parse(plainValues(rowWith({ ...cutOff, has_more: false })))).toEqual({ Cell: ["r1"] });
});

test.each([
  ["people", [user], { cutOff: true, ids: ["u1"] }],
  ["rollup", { type: "array", array: [] }, unreadable],
  ["rollup", { type: "number", number: 3 }, unreadable],
  ["rich_text", [{ plain_text: "The start" }], unreadable],
])("%s %j that was cut short does not pass for the whole", (type, value, plain) => {
  expect(plainValues(rowWith({ type, [type]: value, has_more: true }))).toEqual({ Cell: plain });
});

test.each([
  null,
  "text",
  { type: "number" },
  { type: "number", number: "3" },
  { type: "title", title: [null] },
  { ...cutOff, has_more: "yes" },
  { type: "rollup", rollup: { type: "array", array: [{ type: "checkbox", checkbox: 1 }] } },
])("the cell %j is unreadable, and fails the row's schema", (cell) => {
  expect(plainValues(rowWith(cell))).toEqual({ Cell: unreadable });
  expect(bottariRowSchema.safeParse(rowWith(cell)).error?.issues[0].path.slice(0, 2)).toEqual([
    "properties",
    "Cell",
  ]);
});

test("the row's schema checks every field, and a client still reads a row that fails it", async () => {
  const { sim, client, dataSourceId } = setUp();
  const row = sim.createRow();
  expect(bottariRowSchema.parse(row)).toEqual(row);
  for (const field of Object.keys(row)) {
    expect(bottariRowSchema.safeParse({ ...row, [field]: 5 }).success, field).toBe(false);
  }
  sim.editRow(row.id, { properties: { Odd: { type: "number", number: "3" } } });
  expect(await collect(client.catchUp({ dataSourceId }))).toMatchObject([{ type: "upsert", id: row.id }]);
});

test("an event's schema checks every field", () => {
  const event = bottariEvent("page.created", {
    workspace_name: "",
    api_version: "",
    accessible_by: [],
    unreadable: {},
  });
  expect(bottariEventSchema.parse(event)).toEqual(event);
  for (const field of Object.keys(event)) {
    expect(bottariEventSchema.safeParse({ ...event, [field]: true }).success, field).toBe(false);
  }
});
