// A data source of sparse rows, one a minute, behind the query endpoint that Bottari and Notion share.
import { once } from "node:events";
import { createServer } from "node:http";
import { answerWith } from "./child.mjs";

const FIRST_MS = Date.UTC(2020, 0, 1);
const user = { object: "user", id: "user-1" };
const [head, middle, tail] = JSON.stringify({
  object: "page",
  id: "@",
  last_edited_time: "@",
  created_time: new Date(FIRST_MS),
  created_by: user,
  last_edited_by: user,
  in_trash: false,
  parent: { type: "data_source_id", data_source_id: "rows", database_id: "database-1" },
  icon: null,
  cover: null,
  properties: {
    Name: { id: "title", type: "title", title: [{ type: "text", plain_text: "A row's title", href: null }] },
    Status: { id: "a", type: "status", status: { id: "b", name: "In progress", color: "blue" } },
    Due: { id: "c", type: "date", date: { start: "2026-01-01", end: null, time_zone: null } },
    Points: { id: "d", type: "number", number: 3 },
  },
}).split("@");

function page(first, size, total) {
  const end = Math.min(first + size, total);
  const rows = [];
  for (let at = first; at < end; at++) {
    rows.push(`${head}row-${at}${middle}${new Date(FIRST_MS + at * 60_000).toISOString()}${tail}`);
  }
  const next = end < total ? `"${end}"` : null;
  return Buffer.from(`{"object":"list","results":[${rows}],"has_more":${end < total},"next_cursor":${next}}`);
}

answerWith(async ({ total, cached }) => {
  const cache = new Map();
  function answer(text) {
    const { filter, start_cursor, page_size, in_trash } = JSON.parse(text);
    const from = Date.parse(filter?.last_edited_time.on_or_after) || 0;
    const first = Number(start_cursor ?? Math.max(0, Math.ceil((from - FIRST_MS) / 60_000)));
    const body = page(first, page_size, in_trash ? 0 : total);
    if (cached) cache.set(text, body);
    return body;
  }
  const server = createServer((request, response) => {
    let text = "";
    request.on("data", (chunk) => {
      text += chunk;
    });
    request.on("end", () => {
      response.setHeader("content-type", "application/json").end(cache.get(text) ?? answer(text));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
});
