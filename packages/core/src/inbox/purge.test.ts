import { expect, test } from "vitest";
import { deliver, webhooks } from "../../test/support/provider";
import { onStores, TRANSACTIONAL } from "../../test/support/stores";
import { createInbox } from "..";

const on = (day) => `2027-01-0${day}T00:00:00Z`;

onStores(TRANSACTIONAL, (create) => {
  async function inboxWith(events) {
    const inbox = createInbox({
      webhooks: webhooks(),
      store: (await create()).open(),
      key: () => "in order",
    });
    for (const event of events) await deliver(inbox, event);
    return inbox;
  }

  test.for(["u_1", null])(
    "a request for %s erases what happened before it, and not after",
    async (subject) => {
      const inbox = await inboxWith([
        { id: "request", type: "erase", subject, createdAt: on(2) },
        { id: "consents again", subject: "u_1", createdAt: on(3) },
        { id: "old, but delivered late", subject: "u_1", createdAt: on(1) },
      ]);
      const handled = [];
      await inbox.drain(
        ({ id, type }) => handled.push(id) && type === "erase" && inbox.purge({ subject: "u_1" }),
      );
      expect(handled).toEqual(["request", "consents again"]);
    },
  );

  test("another patient's request spares nothing", async () => {
    const inbox = await inboxWith([
      { id: "request", type: "erase", subject: "u_2", createdAt: on(1) },
      { id: "later", subject: "u_1", createdAt: on(3) },
    ]);
    expect(await inbox.drain(() => inbox.purge({ subject: "u_1" }))).toMatchObject({ handled: 1 });
  });

  test("it matches a subject, however that is written, and no other text", async () => {
    const inbox = await inboxWith([
      { id: "a", subject: "u_1", note: "u_2" },
      '{ "id": "b", "type": "ping", "subject": "Patient\\/Zo\\u00eb" }',
    ]);
    for (const text of ["subject", "ping", "a", "u_", "u_2"])
      expect(await inbox.purge({ subject: text })).toBe(0);
    expect(await inbox.purge({ subject: "Patient/Zoë" })).toBe(1);
    expect(await inbox.purge({ subject: " u_1 " })).toBe(1);
  });
});
