import { expect, test } from "vitest";
import { deliver, errorLog, gate, webhooks } from "../../test/support/provider";
import { onStores, TRANSACTIONAL } from "../../test/support/stores";
import { createInbox, inBatches } from "..";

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

  test("what a worker took ahead is not handled, whichever inbox of the process purged it", async () => {
    const { open } = await create();
    const log = errorLog();
    const store = open();
    const [taken, purged] = [gate(), gate()];
    async function take(request) {
      const events = await store.take(request);
      taken.open();
      await purged.opened;
      return events;
    }
    const inbox = createInbox({ webhooks: webhooks(), store: { ...store, take }, onError: log.onError });
    for (const n of [1, 2]) await deliver(inbox, { id: `e${n}`, subject: `u_${n}` });
    const handled = [];
    const draining = inbox.drain(({ id }) => handled.push(id));
    await taken.opened;
    expect(await inbox.discard("e1")).toBe(false);
    purged.open(await createInbox({ webhooks: webhooks(), store: open() }).purge({ subject: "u_1" }));
    expect([await draining, handled, log.codes()]).toEqual([
      { handled: 1, failed: 0, more: false },
      ["e2"],
      [],
    ]);
  });

  test.for(["this process", "another"])("a batch goes on without an event that %s purged", async (who) => {
    const store = (await create()).open();
    const inbox = createInbox({ webhooks: webhooks(), store, onError() {} });
    for (let n = 0; n < 8; n++) await deliver(inbox, { id: `e${n}`, subject: `u_${n}` });
    const calls = [];
    const result = await inbox.drain(
      inBatches(async (deliveries, { transaction }) => {
        calls.push(deliveries.map(({ event }) => event.id));
        if (who === "this process") await inbox.purge({ subject: "u_1" });
        else await store.editEvents(["acme//e1/"], { action: "purge", retentionMs: 60_000 });
        await transaction(() => {});
      }),
    );
    expect(calls.slice(1).flat()).toEqual(["e0", "e2", "e3", "e4", "e5", "e6", "e7"]);
    expect(result).toEqual({ handled: 7, failed: 0, more: false });
  });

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
