import { expect, onTestFinished, test } from "vitest";
import { failureOf, setUp } from "../test/support";
import { connectSessionSchema, finchnodeClient } from ".";

test("a session leads from your user to a subject, and another is canceled, over a socket", async () => {
  const { simulator } = setUp();
  onTestFinished(simulator.close);
  const client = finchnodeClient({ apiKey: simulator.apiKey, baseUrl: await simulator.listen() });
  const asked = { externalId: "user-7", syncMode: "one-time", durationDays: 30 } as const;
  const returnUrl = new URL("https://app.example/done");
  const session = await client.createSession({ ...asked, categories: ["Labs ", "labs"], returnUrl });
  expect(connectSessionSchema.parse(session)).toMatchObject({
    ...asked,
    categories: ["labs"],
    returnUrl: returnUrl.href,
  });
  expect(session.url).toContain(session.id);
  const { subject } = simulator.completeSession(session.id);
  expect(await client.session(session.id)).toMatchObject({ subject, externalId: "user-7" });
  expect((await failureOf(client.cancelSession(session.id))).status).toBe(409);

  const other = await client.createSession();
  expect(await client.cancelSession(other.id)).toMatchObject({ id: other.id, status: "canceled" });
});

test("a reply that is lost makes no second session", async () => {
  const made: string[] = [];
  const { simulator, client } = setUp(
    {},
    {
      async fetch(url, init) {
        const response = await simulator.fetch(url, init);
        if (made.push((await response.clone().json()).id) === 1) throw new Error("The connection was cut.");
        return response;
      },
    },
  );
  const { id } = await client.createSession();
  expect(made).toEqual([id, id]);
  expect((await client.createSession()).id).not.toBe(id);
});

test("your own key gives the same session again, and a conflict is not retried", async () => {
  const { simulator, client } = setUp();
  const options = { externalId: "user-7", idempotencyKey: "sign-up 7" };
  expect((await client.createSession(options)).id).toBe((await client.createSession(options)).id);
  const conflict = await failureOf(client.createSession({ ...options, externalId: "user-8" }));
  expect(conflict.details).toEqual({ providerCode: "idempotency_conflict", requestId: "req_3" });
  expect(simulator.requestCount()).toBe(3);
});

test.each([
  { externalId: 7 },
  { externalId: "x".repeat(201) },
  { categories: [] },
  { categories: "labs" },
  { syncMode: "once" },
  { durationDays: 731 },
  { returnUrl: "/done" },
  { idempotencyKey: "" },
  { idempotencyKey: "a\r\nb: c" },
  { external_id: "user-7" },
])("%j is refused by name, and nothing is sent", async (options) => {
  const { simulator, client } = setUp();
  await expect(client.createSession(options)).rejects.toThrow(`\`${Object.keys(options)[0]}\``);
  expect(simulator.requestCount()).toBe(0);
});
