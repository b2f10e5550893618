import { expect, onTestFinished, test } from "vitest";
import { collect, failureOf, setUp } from "../test/support";
import {
  connectSessionSchema,
  consentReceiptSchema,
  finchnodeClient,
  finchnodeEventSchema,
  finchnodeRecordSchemas,
  finchnodeUserSchema,
} from ".";
import { finchnodeEvent } from "./testing";

test("users, records, receipts and sessions are read over a socket, and fit their schemas", async () => {
  const { simulator, patient } = setUp({ maxPageSize: 2 });
  onTestFinished(simulator.close);
  const client = finchnodeClient({ apiKey: `${simulator.apiKey}\n`, baseUrl: await simulator.listen() });
  const { subject, receiptId, sessionId } = simulator.grantConsent({ externalId: "user-1" });
  patient();
  patient();
  const users = await collect(client.users());
  expect(users.map((user) => finchnodeUserSchema.parse(user))).toEqual(users);
  expect(users).toHaveLength(3);
  expect(consentReceiptSchema.parse(await client.receipt(receiptId))).toMatchObject({
    subject,
    status: "active",
  });
  expect(connectSessionSchema.parse(await client.session(sessionId))).toMatchObject({
    subject,
    externalId: "user-1",
  });
  for (const [category, schema] of Object.entries(finchnodeRecordSchemas)) {
    const record = simulator.putRecord({ subject, category });
    expect((await collect(client.records({ subject, category }))).map((each) => schema.parse(each))).toEqual([
      record,
    ]);
  }
});

test("a cursor leads from a listing into its feed, and never passes an unfinished item", async () => {
  const { simulator, patient, client } = setUp({ maxPageSize: 2 });
  const { subject, ids } = patient(3);
  const feed = { subject, category: "labs" };
  const listing = client.records(feed);
  for await (const { id } of listing) {
    expect(listing.cursor).toBeUndefined();
    if (id === ids[0]) simulator.deleteRecord({ ...feed, id });
  }
  const changes = client.changes({ ...feed, cursor: listing.cursor });
  for await (const _ of changes) break;
  expect(await collect(changes)).toEqual([
    {
      type: "delete",
      ...feed,
      id: ids[0],
      sequence: expect.any(Number),
      changedAt: new Date(simulator.clock.now()).toISOString(),
    },
  ]);
  expect(await collect(client.changes({ ...feed, cursor: changes.cursor }))).toEqual([]);
});

test("ids stay text in paths, and bad input is refused by name", async () => {
  const { client, paths } = setUp();
  expect((await failureOf(client.receipt("../users?x#"))).status).toBe(404);
  expect(paths).toEqual(["/consents/..%2Fusers%3Fx%23"]);
  expect((await failureOf(client.session(undefined as never))).message).toContain("`sessionId`");
  expect(() => client.records({ category: "labs" } as never)).toThrow("`subject`");
  expect(() => finchnodeClient({ apiKey: undefined, baseUrl: "http://finchnode.test" })).toThrow("unset");
  expect((await failureOf(client.checkConsent(finchnodeEvent("sync.failed") as never))).code).toBe(
    "invalid_option",
  );
});

test("checkConsent follows the receipt's current status, also with a null subject", async () => {
  const { simulator, patient, client } = setUp();
  const { subject, receiptId } = patient();
  const data = { subject: null, receiptId };
  const check = () =>
    Promise.all(
      (["consent.granted", "consent.revoked"] as const).map((type) =>
        client.checkConsent(finchnodeEvent(type, { data })),
      ),
    );
  expect(await check()).toMatchObject([
    { stillTrue: true, subject, receipt: { id: receiptId } },
    { stillTrue: false },
  ]);
  simulator.revokeConsent({ subject });
  simulator.grantConsent({ subject });
  expect(await check()).toMatchObject([{ stillTrue: false }, { stillTrue: true, subject }]);
});

test("with no receipt, checkConsent asks the session and the snapshot, and does not guess", async () => {
  const { simulator, patient, client, refuse } = setUp();
  const { subject, sessionId } = patient();
  const granted = finchnodeEvent("consent.granted", { data: { subject: null, sessionId } });
  const revoked = finchnodeEvent("consent.revoked", { data: { subject } });
  expect(await client.checkConsent(granted)).toEqual({ stillTrue: true, subject, receipt: undefined });
  expect((await client.checkConsent(revoked)).stillTrue).toBeUndefined();
  simulator.revokeConsent({ subject });
  expect((await client.checkConsent(granted)).stillTrue).toBe(false);
  expect((await client.checkConsent(revoked)).stillTrue).toBe(true);
  expect((await failureOf(client.checkConsent({ ...revoked, data: { subject: null } }))).code).toBe(
    "subject_unknown",
  );
  refuse("", 500);
  expect((await failureOf(client.checkConsent(revoked))).status).toBe(500);
});

test("a listing gives its `meta`, also when it is empty or falls short on a later page", async () => {
  const { simulator, client, patient } = setUp({ maxPageSize: 1 });
  const { subject } = patient(2);
  const listing = client.records({ subject, category: "labs" });
  for await (const _ of listing) {
    expect(listing.meta).toMatchObject({ syncStatus: "complete" });
    simulator.finishSync({ subject, missingCategories: ["labs"] });
  }
  expect(listing.meta).toMatchObject({ syncStatus: "partial", missingCategories: ["labs"] });
  const empty = client.records({ subject, category: "labs" });
  expect([await collect(empty), empty.meta?.missingCategories]).toEqual([[], ["labs"]]);
});

test("a subject's receipts are those that are active", async () => {
  const { simulator, client, patient } = setUp();
  const first = patient();
  const { subject, receiptId } = simulator.grantConsent({ subject: first.subject, source: "system-b" });
  expect(await client.receipts(subject)).toHaveLength(2);
  simulator.revokeConsent(first);
  expect(await client.receipts(subject)).toMatchObject([{ id: receiptId, source: "system-b" }]);
  simulator.revokeConsent({ subject });
  expect(await client.receipts(subject)).toEqual([]);
  expect(await failureOf(client.receipts("u_nobody"))).toMatchObject({
    status: 404,
    details: { requestId: "req_4" },
  });
});

test("an answer of the wrong shape carries its request's id", async () => {
  const { simulator, client } = setUp();
  simulator.intercept(() => Response.json({}, { headers: { "x-request-id": "req_9" } }));
  expect(await failureOf(client.receipt("rcpt_1"))).toMatchObject({
    code: "api_unreadable",
    details: { requestId: "req_9" },
  });
});

test("a read refuses an option that does not exist", async () => {
  const { client } = setUp();
  expect(() => client.changes({ subject: "u_1", category: "labs", after: "x" })).toThrow("no option `after`");
  expect(() => client.users({ limit: 1 })).toThrow("no option `limit`");
  await expect(client.receipts("u_1", { status: "active" })).rejects.toThrow("no option `status`");
});

test("an event's schema checks every field", () => {
  const event = { ...finchnodeEvent("consent.granted"), unreadable: {} };
  const odd = (fields) => Object.keys(fields).map((field) => ({ ...fields, [field]: 5 }));
  expect(finchnodeEventSchema.parse(event)).toEqual(event);
  for (const wrong of [...odd(event), ...odd(event.data).map((data) => ({ ...event, data }))]) {
    expect(finchnodeEventSchema.safeParse(wrong).success, JSON.stringify(wrong)).toBe(false);
  }
});
