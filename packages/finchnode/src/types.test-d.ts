import { createMirror, memoryStore, route } from "@hooks/core";
import { expectTypeOf, test } from "vitest";
import {
  type Category,
  type FinchnodeChange,
  type FinchnodeClient,
  type FinchnodeEvent,
  type FinchnodeMirrorChange,
  finchnodeWebhooks,
  type MedicationRecord,
  type ObservationRecord,
} from ".";
import { finchnodeEvent } from "./testing";

declare const event: FinchnodeEvent;
declare const change: FinchnodeChange;
declare const client: FinchnodeClient;

test("events narrow on their type", () => {
  if (event.type === "consent.granted")
    expectTypeOf(event.data.categories).toEqualTypeOf<Category[] | undefined>();
  if (event.type === "unrecognized") expectTypeOf(event.payload).toEqualTypeOf<Record<string, unknown>>();
  else expectTypeOf(event.data.subject).toEqualTypeOf<string | null>();
  // @ts-expect-error only a grant has a session
  if (event.type === "consent.revoked") event.data.sessionId;
  route(event, {
    "sync.*": ({ type }) =>
      expectTypeOf(type).toEqualTypeOf<"sync.completed" | "sync.partial" | "sync.failed">(),
  });
});

test("a misspelt event type does not compile", () => {
  // @ts-expect-error
  if (event.type === "consent.revoke") return;
  // @ts-expect-error
  route(event, { "record.updated": () => {} });
  // @ts-expect-error
  finchnodeEvent("deletion.request");
  // @ts-expect-error
  finchnodeEvent("sync.failed", { data: { receiptId: "rcpt_1" } });
});

test("verify takes only a raw body, and gives only an event", () => {
  const { verify } = finchnodeWebhooks({ secret: process.env.SECRET });
  expectTypeOf(verify).returns.toEqualTypeOf<Promise<FinchnodeEvent>>();
  // @ts-expect-error
  verify({ body: { id: "evt_1" }, headers: {} });
});

test("records narrow on their category, and a new category can still be read", async () => {
  if (change.type === "upsert" && change.category === "labs") {
    expectTypeOf(change.record).toExtend<ObservationRecord>();
    expectTypeOf(change.record.unit).toEqualTypeOf<string | null | undefined>();
    // @ts-expect-error a lab result has no dosage
    change.record.dosage;
  }
  if (change.category === "allergies" && change.type === "upsert") {
    expectTypeOf(change.record.substance).toEqualTypeOf<string | null | undefined>();
  }
  if (change.type === "upsert" && change.category === "genomics") expectTypeOf(change.record.id).toBeString();
  for await (const record of client.records({ subject: "u_1", category: "medications" })) {
    expectTypeOf(record).toEqualTypeOf<MedicationRecord>();
  }
});

test("a store needs a name, and only a mirror gives deletion requests", () => {
  const store = memoryStore();
  // @ts-expect-error
  client.catchUp({ store });
  // @ts-expect-error
  if (change.type === "deletion_requested") return;
  const mirror = createMirror({
    source: client.source(),
    store,
    name: "charts",
    apply: (changes) => expectTypeOf(changes).toEqualTypeOf<FinchnodeMirrorChange[]>(),
  });
  mirror.notify(event);
  mirror.notify({ type: "forget_subject", subject: "u_1" });
});
