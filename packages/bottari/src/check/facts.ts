import type { FactDefinition } from "@hooks/core/provider";

const ADAPT = "Adapt the request or its answer in the client's `fetch`.";
const TWO_ROWS = "It takes a data source with two rows or more.";
const A_ROW = "It takes a data source with a row.";

export const FACTS = {
  list_shape: {
    statement:
      "A query takes a `page_size` of 100, and answers with `results`, `has_more` and `next_cursor`.",
    override: ADAPT,
    needs: "It takes a data source that the token can read.",
  },
  paging: {
    statement: "`page_size` limits a page, and `start_cursor` gives the next one.",
    override: ADAPT,
    needs: TWO_ROWS,
  },
  rejected_cursor: {
    statement: "A cursor that is not valid is answered with 400.",
    override: ADAPT,
    needs: A_ROW,
  },
  sort: {
    statement: "Rows come in ascending order of `last_edited_time`.",
    override: ADAPT,
    needs: "It takes rows that were last edited in different minutes.",
  },
  time_filter: {
    statement: "`on_or_after` gives the rows of that minute, and none from before it.",
    override: ADAPT,
    needs: "It takes rows that were last edited in different minutes, and are not being edited now.",
  },
  row_shape: {
    statement: "Results are rows, with `id`, `last_edited_time`, `properties` and `in_trash`.",
    override: ADAPT,
    needs: A_ROW,
  },
  cell_types: {
    statement: "Every cell has a known type, and that type's shape.",
    override: "Read such cells from the row's `properties`, and not with `plainValues` or `plainText`.",
    needs: A_ROW,
  },
  trash: {
    statement: "`in_trash: true` lists trashed rows, which are marked `in_trash`.",
    override: 'Set `trash: "none"`, and use a mirror, whose comparison finds trashed rows.',
    needs: "The query was not refused, and its first page had no trashed row. Trash one, and check again.",
  },
  date_header: {
    statement: "Answers give Bottari's time in a `Date` header.",
    override:
      "None is needed, but every run repeats the rows of the newest minutes. Check whether a proxy strips it.",
    needs: "It takes a query that succeeds.",
  },
  result_cap: {
    statement: "A query that stops at a cap says so in `request_status`.",
    override: ADAPT,
    needs: "It takes a query that reaches the cap, which is too long for a check.",
  },
  write_delay: {
    statement: "A write shows in queries within a minute.",
    override: "Raise `overlapMs`.",
    needs: "It takes a write, and a check only reads.",
  },
  signature: {
    statement: "`X-Bottari-Signature` is `sha256=` and the hex HMAC-SHA256 of the body.",
    override: "Set `signature` in `bottariWebhooks`.",
    needs: "Pass a captured delivery to `findSignatureOption`, from @hooks/bottari/testing.",
  },
  handshake: {
    statement: "A new subscription sends `{ verification_token }`.",
    override: "Read the token in a route of your own.",
    needs: "It takes a new subscription. If this holds, `onHandshake` is called.",
  },
  event_types: {
    statement: "Events have the assumed types and fields.",
    override: "Read the `payload` of an `unrecognized` event.",
    needs: "It takes deliveries. If this does not hold, they arrive as `unrecognized`.",
  },
} satisfies Record<string, FactDefinition>;
