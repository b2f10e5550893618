import { expect, test } from "vitest";
import { collect, failureOf, setUp } from "../../test/support";
import { finchnodeRetryPolicy, finchnodeWebhooks } from "..";
import { finchnodeEvent, finchnodeSimulator } from ".";

test("a failing endpoint gets eight freshly signed attempts over the window, then a dead letter", async () => {
  const { simulator, clock } = setUp();
  const webhooks = finchnodeWebhooks({ secret: simulator.secret, now: clock.now });
  simulator.deliverTo(async (request) => {
    await webhooks.verify({ body: await request.text(), headers: request.headers });
    return new Response(null, { status: 503 });
  });
  simulator.grantConsent();
  const start = clock.now();
  await simulator.settle();
  expect(simulator.deliveries).toMatchObject([{ status: "dead_letter", answers: Array(8).fill(503) }]);
  expect(clock.now() - start).toBe(finchnodeRetryPolicy.windowMs);
});

test("a 404 is a dead letter at once, and only a failure among the three latest can be replayed", async () => {
  const { simulator, patient } = setUp();
  simulator.deliverTo(() => new Response(null, { status: 404 }));
  patient(3);
  await simulator.settle();
  const [oldest = "", next = ""] = simulator.deliveries.map(({ event }) => event.id);
  simulator.deliverTo(() => new Response());
  expect(() => simulator.replay(oldest)).toThrow("three latest");
  simulator.replay(next);
  await simulator.settle();
  expect(simulator.deliveries.map(({ answers }) => answers)).toEqual([[404], [404, 200], [404], [404]]);
  expect(() => simulator.replay(next)).toThrow("Only a failed");
});

test("a suspension dead-letters unsent and closes the API", async () => {
  const { simulator, client } = setUp();
  simulator.deliverTo(() => new Response());
  simulator.suspend();
  simulator.grantConsent();
  await simulator.settle();
  expect(simulator.deliveries).toMatchObject([{ status: "dead_letter", answers: [] }]);
  expect((await failureOf(collect(client.users()))).status).toBe(403);
  simulator.resume();
  expect(await collect(client.users())).toHaveLength(1);
});

test("the API checks the key, and states and enforces its rate limit", async () => {
  const { simulator, clock } = setUp({ requestsPerMinute: 1 });
  const get = async (key = simulator.apiKey) => {
    const { status, headers } = await simulator.fetch("http://finchnode.test/api/v1/users", {
      headers: { authorization: `Bearer ${key}` },
    });
    return [status, headers.get("ratelimit-remaining"), headers.get("retry-after")];
  };
  expect([await get("ck_test_wrong"), await get(), await get()]).toEqual([
    [401, null, null],
    [200, "0", null],
    [429, "0", "60"],
  ]);
  clock.advance(60_000);
  expect((await get())[0]).toBe(200);
});

test.each([true, false])("each switch takes effect (on: %s)", async (on) => {
  const { simulator, client, patient } = setUp({
    maxPageSize: 1,
    unstableUserPaging: on,
    tombstonesOnPartialRevocation: on,
    cursorsSurviveConsent: on,
    nullSubjects: on,
    deletionEndsConsent: on,
  });
  simulator.deliverTo(() => new Response());
  const first = patient();
  const { subject } = first;
  expect(simulator.deliveries[0]?.event.data.subject).toBe(on ? null : subject);

  const feed = { subject, category: "labs" };
  simulator.grantConsent({ subject, source: "system-b" });
  const changes = client.changes(feed);
  await collect(changes);
  simulator.revokeConsent(first);
  expect(await collect(changes)).toHaveLength(on ? 1 : 0);
  simulator.grantConsent({ subject });
  expect(
    await collect(changes).then(
      () => 200,
      ({ status }) => status,
    ),
  ).toBe(on ? 200 : 400);

  simulator.requestDeletion({ subject });
  expect(await collect(client.users())).toHaveLength(on ? 0 : 1);
  expect(simulator.sharedRecords()).toEqual([]);

  const added = [patient().subject, patient().subject];
  const seen: string[] = [];
  for await (const { id } of client.users()) {
    seen.push(id);
    simulator.revokeConsent({ subject: id });
  }
  expect(added.every((id) => seen.includes(id))).toBe(!on);
});

async function call(simulator, path: string, init: RequestInit = {}) {
  const response = await simulator.fetch(`http://finchnode.test/api/v1${path}`, {
    ...init,
    headers: { authorization: `Bearer ${simulator.apiKey}`, ...init.headers },
  });
  return { ...(await response.json()), httpStatus: response.status, headers: response.headers };
}

test("history arrives after consent, and `meta` follows it", async () => {
  const { simulator } = setUp();
  simulator.deliverTo(() => new Response());
  const grant = simulator.grantConsent({ categories: ["labs", "vitals"], syncing: true });
  const state = async () => {
    const { data, meta } = await call(simulator, `/users/${grant.subject}/records/labs`);
    const { syncStatus } = await call(simulator, `/consents/${grant.receiptId}`);
    return [data.length, meta.syncStatus, meta.missingCategories, syncStatus];
  };
  expect(await state()).toEqual([0, "not_started", ["labs", "vitals"], "syncing"]);
  simulator.putRecord({ ...grant, category: "labs" });
  expect(await state()).toEqual([1, "partial", ["vitals"], "syncing"]);
  simulator.finishSync(grant);
  expect(await state()).toEqual([1, "complete", [], "complete"]);
  simulator.finishSync({ ...grant, missingCategories: ["labs"] });
  expect(await state()).toEqual([0, "partial", ["labs"], "partial"]);
  simulator.finishSync({ ...grant, missingCategories: ["labs", "vitals"] });
  expect(await state()).toEqual([0, "partial", ["labs", "vitals"], "failed"]);
  expect(simulator.sharedRecords()).toHaveLength(1);
  expect(simulator.deliveries.map(({ event }) => event.type).join(" ")).toBe(
    "consent.granted records.updated sync.completed sync.partial sync.failed",
  );
});

test.each([true, false])("missingHidesRecords: %s, for the source that missed them", async (hides) => {
  const { simulator, patient } = setUp({ missingHidesRecords: hides });
  const first = patient();
  const { subject, receiptId } = first;
  simulator.grantConsent({ subject, source: "system-b" });
  simulator.putRecord({ subject, category: "labs" });
  simulator.finishSync({ subject, receiptId, missingCategories: ["labs"] });
  const path = `/users/${subject}/records`;
  expect((await call(simulator, `${path}/labs`)).data).toHaveLength(hides ? 1 : 2);
  expect((await call(simulator, path)).data.labs).toHaveLength(hides ? 1 : 2);
  expect((await call(simulator, `${path}/labs/changes`)).data[0].record.id).toBe(first.ids[0]);
});

test("a snapshot has the chosen categories, with some resource types in parts of their own", async () => {
  const { simulator, patient } = setUp();
  const { subject } = patient(1, ["labs", "vitals"]);
  simulator.putRecord({ subject, category: "labs", record: { resourceType: "DiagnosticReport" } });
  const { data } = await call(simulator, `/users/${subject}/records?categories=labs`);
  expect(data).toEqual({
    labs: [expect.objectContaining({ resourceType: "Observation" })],
    diagnosticReports: [expect.objectContaining({ resourceType: "DiagnosticReport" })],
  });
  expect((await call(simulator, `/users/${subject}/records?categories=claims`)).httpStatus).toBe(403);
});

test("a Connect session is made once for each key, and is completed, canceled or expires", async () => {
  const { simulator, clock } = setUp();
  simulator.deliverTo(() => new Response());
  const create = (key: string, body: object = { externalId: "user-7", categories: ["labs", "vitals"] }) =>
    call(simulator, "/connect/sessions", {
      method: "POST",
      headers: { "idempotency-key": key },
      body: JSON.stringify(body),
    });
  const cancel = ({ id }) => call(simulator, `/connect/sessions/${id}/cancel`, { method: "POST" });
  const [done, canceled, late] = [await create("a"), await create("b"), await create("c")];
  expect(done).toMatchObject({ httpStatus: 201, status: "pending", subject: null });
  const again = await create("a");
  expect([again.id, again.headers.get("idempotent-replayed")]).toEqual([done.id, "true"]);
  expect((await create("a", {})).error.code).toBe("idempotency_conflict");
  expect((await create("d", { durationDays: 731 })).httpStatus).toBe(400);
  expect((await create("d", { categories: ["dreams"] })).httpStatus).toBe(403);

  const { subject } = simulator.completeSession(done.id, { categories: ["labs"] });
  expect(simulator.deliveries[0].event.data).toMatchObject({
    sessionId: done.id,
    externalId: "user-7",
    categories: ["labs"],
  });
  expect(await call(simulator, `/connect/sessions/${done.id}`)).toMatchObject({
    status: "completed",
    subject,
  });
  expect((await cancel(done)).httpStatus).toBe(409);
  expect([(await cancel(canceled)).status, (await cancel(canceled)).status]).toEqual([
    "canceled",
    "canceled",
  ]);
  expect(() => simulator.completeSession(canceled.id)).toThrow("is canceled");
  clock.advance(3_600_000);
  expect((await cancel(late)).httpStatus).toBe(410);
});

test("a built event is like those of a simulator's first consent", () => {
  const { simulator } = setUp();
  simulator.deliverTo(() => new Response());
  const grant = simulator.grantConsent({ externalId: "user-1" });
  simulator.finishSync(grant);
  simulator.requestDeletion(grant);
  expect(simulator.deliveries).toHaveLength(4);
  for (const { event } of simulator.deliveries) {
    expect(finchnodeEvent(event.type).data).toEqual(event.data);
  }
  expect(finchnodeEvent("consent.revoked", { data: { subject: "u_2" } }).data).toEqual({ subject: "u_2" });
});

test("it listens on the port that is chosen, and says so if that is taken", async () => {
  const [first, second] = [finchnodeSimulator(), finchnodeSimulator()];
  const baseUrl = await first.listen();
  const port = Number(new URL(baseUrl).port);
  await expect(second.listen({ port })).rejects.toThrow("EADDRINUSE");
  await first.close();
  expect(await second.listen({ port })).toBe(baseUrl);
  await expect(second.listen({ port: port - 1 })).rejects.toThrow("another port");
  expect((await fetch(`${baseUrl}/users`).finally(second.close)).status).toBe(401);
});

test.each([
  () => finchnodeSimulator({ requestPerMinute: 300 }),
  () => finchnodeSimulator().grantConsent({ category: "labs" }),
  () => finchnodeSimulator().putRecord({ subject: "u_1", category: "labs", name: "Glucose" }),
  () => finchnodeSimulator().finishSync({ subject: "u_1", missing: ["labs"] }),
  () => finchnodeEvent("consent.revoked", { subject: "u_1" }),
])("unknown option %# is refused", (misuse) => {
  expect(misuse).toThrow("has no option");
});
