// Reading a sparse data source on loopback.
import { Client, iteratePaginatedAPI } from "@notionhq/client";
import { inTurn, peerRow, sized } from "../../lib/measure.mjs";
import { catchUpFrom, readRows, serveRows } from "../../lib/rows.mjs";

export default async function () {
  const total = sized(100_000);
  const origin = await serveRows(total, true);
  const notion = new Client({ auth: "token", baseUrl: origin });
  const timestamp = "last_edited_time";
  const query = {
    data_source_id: "rows",
    filter: { timestamp, last_edited_time: { on_or_after: new Date(0).toISOString() } },
    sorts: [{ timestamp, direction: "ascending" }],
    page_size: 100,
  };
  const samples = await inTurn("catch-up", {
    ours: () => readRows(catchUpFrom(origin), total),
    theirs: () => readRows(iteratePaginatedAPI(notion.dataSources.query, query), total),
  });
  return [
    peerRow({
      label: `Catch-up over ${total.toLocaleString("en-US")} sparse rows on loopback`,
      peer: "`@notionhq/client`'s iterator",
      ...samples,
      atLeast: 1.5,
      settings:
        "Catch-up: one row a minute, in pages of 100, from another process that caches each side's answers in the warm-up. Ours validates each row and sweeps the trash; `iteratePaginatedAPI` does neither.",
    }),
  ];
}
