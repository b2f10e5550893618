import { createInbox, memoryStore } from "@hooks/core";
import { Webhook } from "standardwebhooks";
import { expect, test, vi } from "vitest";
import { standardWebhooks } from "./standard-webhooks";

const [secret, other] = [1, 2].map((byte) => `whsec_${Buffer.alloc(24, byte).toString("base64")}`);
const paid = JSON.stringify({ type: "invoice.paid", data: { id: "in_1", note: "Zoë" } });

function delivery(id, { body = paid, at = new Date(), secrets = [secret] } = {}) {
  const signature = secrets.map((each) => new Webhook(each).sign(id, at, body)).join(" ");
  return {
    body,
    headers: {
      "webhook-id": id,
      "webhook-timestamp": `${Math.floor(at / 1000)}`,
      "webhook-signature": signature,
    },
  };
}

test("deliveries signed by the standardwebhooks package are stored and handled once", async () => {
  const inbox = createInbox({ webhooks: standardWebhooks({ secret }), store: memoryStore(), onError() {} });
  const sent = [
    delivery("msg_1"),
    delivery("msg_1", { secrets: [other, secret] }),
    delivery("msg_2", { body: '{"type":"new"}' }),
  ];
  for (const each of sent) {
    expect((await inbox.fetch(new Request("http://localhost/", { method: "POST", ...each }))).status).toBe(
      200,
    );
  }
  const handler = vi.fn();
  await inbox.drain(handler);
  expect(handler.mock.calls.map(([event]) => event)).toEqual([
    { type: "invoice.paid", id: "msg_1", invoiceId: "in_1" },
    { type: "unrecognized", id: "msg_2", payload: { type: "new" } },
  ]);
});

test.each([
  ["another secret", "signature_mismatch", delivery("msg_1", { secrets: [other] })],
  [
    "a changed id",
    "signature_mismatch",
    { body: paid, headers: { ...delivery("msg_1").headers, "webhook-id": "msg_2" } },
  ],
  ["an old time", "signature_expired", delivery("msg_1", { at: new Date(Date.now() - 600_000) })],
])("%s is refused", async (_name, code, sent) => {
  await expect(standardWebhooks({ secret }).verify(sent)).rejects.toMatchObject({ code, status: 401 });
});
