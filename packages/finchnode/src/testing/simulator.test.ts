import { expect, test } from "vitest";
import { collect, failureOf, setUp } from "../../test/support";
import { finchnodeRetryPolicy, finchnodeWebhooks } from "..";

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
