import { expect, test } from "vitest";
import { failureOf, refusal, setUp } from "../../test/support";

const PRIVATE = "private-marker";
const NEVER_TESTED = ["stable_paging", "signature", "fresh_retries", "event_data"];
const named = (report, status) =>
  report.facts.filter((fact) => fact.status === status).map(({ name }) => name);

/** Checks a simulator after `differ` has made it depart from what is assumed. */
async function checked(differ = (_context) => {}, switches = {}) {
  const context = setUp({ requestsPerMinute: 300, ...switches });
  const { simulator, client } = context;
  const { subject } = simulator.grantConsent({
    categories: ["labs", "vitals"],
    source: PRIVATE,
    externalId: PRIVATE,
  });
  simulator.putRecord({ subject, category: "labs", record: { name: PRIVATE } });
  const ended = simulator.grantConsent();
  simulator.revokeConsent(ended);
  differ(context);
  const report = await client.check({ endedSubject: ended.subject });
  expect(JSON.stringify(report)).not.toMatch(
    new RegExp(`${PRIVATE}|(u|rec|rcpt)_0|${simulator.apiKey}|\\.test`),
  );
  return report;
}

const rewriting =
  (ending, change) =>
  ({ hooks }) => {
    hooks.rewrite = (body, path) => new RegExp(`${ending}$`).test(path) && change(body);
  };
const answering =
  (pattern, answer) =>
  ({ simulator }) =>
    simulator.intercept(({ url }) => new RegExp(pattern).test(url) && answer());

test.each(["ck_test_key", "ck_live_key"])(
  "everything holds with the key %s, and only reads",
  async (apiKey) => {
    const methods = new Set();
    const report = await checked(
      ({ simulator }) => simulator.intercept(({ method }) => methods.add(method)),
      { apiKey },
    );
    expect(report).toMatchObject({ provider: "FinchNode", ok: true, requests: 9 });
    expect(named(report, "untested")).toEqual(NEVER_TESTED);
    expect([...methods]).toEqual(["GET"]);
  },
);

// A rewritten answer loses its headers, so these run with no rate limit.
test.each([
  [
    "key_environment",
    "production",
    rewriting("/app", (app) => Object.assign(app, { environment: "production" })),
  ],
  ["shapes", "an odd user", rewriting("/users", ({ data }) => Object.assign(data[0], { consentedAt: 5 }))],
  ["shapes", "no user list", rewriting("/users", (list) => delete list.data)],
  [
    "shapes",
    "an odd record",
    rewriting("/labs", ({ data }) => Object.assign(data[0], { unit: { PRIVATE } })),
  ],
  ["shapes", "an odd receipt", rewriting("/rcpt_.*", (receipt) => delete receipt.signedAt)],
  ["listing_meta", "no status", rewriting("/labs", ({ meta }) => delete meta.syncStatus)],
  ["change_cursor", "none", rewriting("/labs", ({ meta }) => Object.assign(meta, { changeCursor: null }))],
  [
    "change_cursor",
    "no next one",
    rewriting("/changes", (page) => Object.assign(page, { nextCursor: null })),
  ],
  ["change_cursor", "a refusal", answering("changes.cursor=(?!not)", () => refusal(400))],
  ["rejected_cursor", "a 404", answering("not-a-cursor", () => refusal(404))],
  ["rejected_cursor", "a success", answering("not-a-cursor", () => Response.json({}))],
  [
    "snapshot_categories",
    "all of them",
    rewriting("/records", ({ data }) => Object.assign(data, { vitals: [] })),
  ],
  ["snapshot_categories", "no receipts", rewriting("/records", (snapshot) => delete snapshot.consent)],
  [
    "source_names",
    "the user's",
    rewriting("/users", ({ data }) => Object.assign(data[0].sources[0], { system: "x" })),
  ],
  [
    "source_names",
    "the receipt's",
    rewriting("/rcpt_.*", (receipt) => Object.assign(receipt, { source: "x" })),
  ],
  ["scope_exceeded", "another code", answering("1/records/demographics", () => refusal(403, "forbidden"))],
  ["consent_inactive", "a 404", answering("[^1]/records/demographics", () => refusal(404))],
])("%s fails, given %s", async (fact, _how, differ) => {
  const report = await checked(differ, { requestsPerMinute: undefined });
  expect(named(report, "does_not_hold").sort()).toEqual([fact, "rate_headers"].sort());
});

test("another limit is reported with its number", async () => {
  const { ok, facts } = await checked(undefined, { requestsPerMinute: 120 });
  expect([ok, facts.filter(({ status }) => status === "does_not_hold")]).toMatchObject([
    false,
    [{ name: "rate_limit", note: "It is 120." }],
  ]);
});

test("facts stay untested without the data for them, and a failure that tells nothing is an error", async () => {
  const { simulator, client, patient, refuse } = setUp({ requestsPerMinute: 300 });
  expect(named(await client.check(), "holds")).toEqual(["key_environment", "rate_headers", "rate_limit"]);
  patient(0);
  patient(1, ["vitals"]);
  expect(named(await client.check(), "untested")).toContain("source_names");
  expect(named(await client.check({ category: "vitals" }), "holds")).toContain("source_names");
  refuse("/changes", 503);
  expect((await failureOf(client.check())).status).toBe(503);
  simulator.suspend();
  expect((await failureOf(client.check())).status).toBe(403);
});
