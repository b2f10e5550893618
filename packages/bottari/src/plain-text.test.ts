import { expect, test } from "vitest";
import { plainText } from "./plain-text";

const runs = [{ type: "text", text: { content: "x" }, plain_text: "Row " }, { plain_text: "1" }];

test.each([
  ["title", runs, "Row 1"],
  ["rich_text", [], ""],
  ["number", 0, "0"],
  ["number", null, ""],
  ["checkbox", false, "false"],
  ["url", "https://a.example", "https://a.example"],
  ["select", { id: "a", name: "Open", color: "red" }, "Open"],
  ["multi_select", [{ name: "A" }, { name: "B" }], "A, B"],
  ["date", { start: "2026-01-01", end: null }, "2026-01-01"],
  ["date", { start: "2026-01-01", end: "2026-01-02" }, "2026-01-01/2026-01-02"],
  [
    "people",
    [
      { object: "user", id: "u1", name: "User A" },
      { object: "user", id: "u2", type: "bot", bot: {} },
    ],
    "User A, u2",
  ],
  ["created_by", { object: "user", id: "u1" }, "u1"],
  ["relation", [{ id: "r1" }, { id: "r2" }], "r1, r2"],
  [
    "files",
    [
      { name: "a.pdf", type: "file" },
      { type: "external", external: { url: "https://b.example" } },
    ],
    "a.pdf, https://b.example",
  ],
  ["formula", { type: "boolean", boolean: true }, "true"],
  [
    "rollup",
    {
      type: "array",
      array: [
        { type: "title", title: runs },
        { type: "number", number: 2 },
      ],
    },
    "Row 1, 2",
  ],
  ["rollup", { type: "unsupported", unsupported: {} }, ""],
  ["unique_id", { prefix: "TASK", number: 7 }, "TASK-7"],
  ["unique_id", { prefix: null, number: 7 }, "7"],
  ["unique_id", { prefix: "TASK", number: null }, ""],
  ["brand_new", { name: "Known shape" }, "Known shape"],
  ["button", {}, ""],
  ["place", { lat: 37.5, lon: 127, name: "Office", address: "1 Main St" }, "Office"],
  ["place", { lat: 37.5, lon: 127, name: null, address: "1 Main St" }, "1 Main St"],
  ["place", { lat: 37.5, lon: 0 }, "37.5, 0"],
  ["verification", { state: "verified", verified_by: null, date: { start: "2026-01-01" } }, "verified"],
  ["people", [{ object: "group", id: "g1", name: null }], "g1"],
  [
    "rollup",
    { type: "array", array: [{ type: "relation", relation: [{ id: "r1" }], has_more: true }] },
    "r1, …",
  ],
  ["title", [null, { plain_text: "odd" }], "odd"],
])("%s %j", (type, value, text) => {
  expect(plainText({ id: "p", type, [type]: value })).toBe(text);
});

test.each([undefined, null, 3, {}, { type: "title" }, { type: "constructor" }])("%j has no text", (odd) => {
  expect(plainText(odd)).toBe("");
});
