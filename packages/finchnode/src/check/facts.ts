import type { FactDefinition } from "@hooks/core/provider";

const ADAPT = "Adapt the answer in the client's `fetch`.";
const A_SUBJECT = "It takes a subject with an active consent.";
const DELIVERIES = "It takes deliveries.";

export const FACTS = {
  key_environment: {
    statement: "A `ck_live_` key reads production, and any other the sandbox.",
    override: "Give the catch-ups and mirrors of each environment a `name` of their own.",
    needs: "It takes an application that names its environment.",
  },
  rate_headers: {
    statement: "Answers state the rate limit in `RateLimit` headers.",
    override: "Check whether a proxy strips them. Without them the client slows down only after a 429.",
    needs: "It takes a request that succeeds.",
  },
  rate_limit: {
    statement: "The limit is 300 requests.",
    override: "None is needed: the client follows the stated limit. Scale the figures in the guides by it.",
    needs: "It takes answers that state the limit.",
  },
  shapes: {
    statement: "Users, records and receipts fit this package's schemas.",
    override: "Do not rely on the type of that field. Reading goes on, unless it is an id or a cursor.",
    needs: A_SUBJECT,
  },
  listing_meta: {
    statement: "A listing's `meta` has `syncStatus` and `missingCategories`.",
    override: ADAPT,
    needs: A_SUBJECT,
  },
  change_cursor: {
    statement: "A listing's `meta.changeCursor` opens the change feed, which always gives a `nextCursor`.",
    override: ADAPT,
    needs: A_SUBJECT,
  },
  rejected_cursor: {
    statement: "A cursor that is not valid is answered with 400, 409, 410 or 422.",
    override: ADAPT,
    needs: A_SUBJECT,
  },
  snapshot_categories: {
    statement: "A snapshot can be limited to some categories, and lists the subject's receipts.",
    override: ADAPT,
    needs: A_SUBJECT,
  },
  source_names: {
    statement:
      "A record's `source` is the `system` of one of its user's sources, and the `source` of a receipt.",
    override: ADAPT,
    needs: "It takes a record in the category that is read. Pass the `category` of one.",
  },
  scope_exceeded: {
    statement: "A category that is not shared is answered with 403 `consent_scope_exceeded`.",
    override: ADAPT,
    needs: "It takes a subject who shares only some of the application's categories.",
  },
  consent_inactive: {
    statement: "A subject whose consent has all ended is answered with 410 `consent_inactive`.",
    override: ADAPT,
    needs: "Pass `endedSubject`.",
  },
  stable_paging: {
    statement: "Paging through records skips none while others change.",
    override: "Shorten a mirror's `compareIntervalMs`.",
    needs: "It takes a change between two pages, and a check only reads.",
  },
  signature: {
    statement:
      "The digest is the HMAC-SHA256 of `<t>.<body>`, keyed with the whole secret, and the id header is the body's `id`.",
    override: "Describe the real scheme with `defineWebhooks`.",
    needs: `${DELIVERIES} If this does not hold, every one is refused.`,
  },
  fresh_retries: {
    statement: "A retry or a replay keeps its `id`, and is signed afresh.",
    override: "Raise `toleranceMs`.",
    needs: `${DELIVERIES} If this does not hold, late retries are refused with \`signature_expired\`.`,
  },
  event_data: {
    statement:
      "Consent and deletion events carry `receiptId`, and a grant also `sessionId` and `externalId`.",
    override: "Treat them as optional, as their types do.",
    needs: DELIVERIES,
  },
} satisfies Record<string, FactDefinition>;
