import { createMirror, memoryStore, route } from "@hooks/core";
import { expectTypeOf, test } from "vitest";
import {
  type BottariChange,
  type BottariClient,
  type BottariEvent,
  type BottariMirrorChange,
  type BottariOption,
  type BottariProperty,
  type BottariReference,
  type BottariRow,
  bottariEventSchemas,
  bottariRetryPolicy,
  bottariWebhooks,
} from "./index";
import { bottariEvent } from "./testing";

declare const event: BottariEvent;
declare const property: BottariProperty;
declare const change: BottariChange;
declare const client: BottariClient;

test("an event narrows on its type", () => {
  if (event.type === "comment.created") expectTypeOf(event.data.page_id).toEqualTypeOf<string>();
  if (event.type === "page.content_updated") {
    expectTypeOf(event.data.updated_blocks).toEqualTypeOf<BottariReference[]>();
  }
  if (event.type === "unrecognized") expectTypeOf(event.payload).toEqualTypeOf<Record<string, unknown>>();
  // @ts-expect-error Only comments have a page id.
  if (event.type === "page.created") event.data.page_id;
  expectTypeOf(bottariEventSchemas["comment.deleted"].parse({}).type).toEqualTypeOf<"comment.deleted">();
});

test("a misspelt type does not compile", () => {
  // @ts-expect-error No such type.
  if (event.type === "page.craeted") return;
  // @ts-expect-error No such type.
  bottariEvent("page.craeted");
  // @ts-expect-error No such family.
  route(event, { "coment.*": () => {} });
  // @ts-expect-error That field belongs to another type.
  bottariEvent("page.created", { data: { page_id: "row-1" } });
});

test("a family's handler gets that family", () => {
  route(event, {
    "comment.*": ({ type }) =>
      expectTypeOf(type).toEqualTypeOf<"comment.created" | "comment.updated" | "comment.deleted">(),
  });
});

test("verify takes no parsed body, and gives an event rather than a boolean", () => {
  const { verify } = bottariWebhooks({ secret: "test-secret" });
  expectTypeOf(verify).returns.toEqualTypeOf<Promise<BottariEvent>>();
  // @ts-expect-error The signature covers bytes.
  verify({ body: { id: "e" }, headers: {} });
});

test("properties and changes narrow", () => {
  if (property.type === "select") expectTypeOf(property.select).toEqualTypeOf<BottariOption | null>();
  if (change.type === "upsert") expectTypeOf(change.row).toEqualTypeOf<BottariRow>();
  else expectTypeOf(change.row).toEqualTypeOf<BottariRow | undefined>();
});

test("a store needs a name", () => {
  // @ts-expect-error Two consumers could share the position.
  client.catchUp({ dataSourceId: "d", store: memoryStore() });
});

test("a mirror gets Bottari's changes, and takes its events", () => {
  const mirror = createMirror({
    source: client.source({ dataSourceId: "d" }),
    store: memoryStore(),
    name: "copy",
    apply: (changes) => void expectTypeOf(changes[0]).toEqualTypeOf<BottariMirrorChange | undefined>(),
  });
  mirror.notify(event);
});

test("the policy has no waits", () => {
  // @ts-expect-error Bottari publishes none.
  bottariRetryPolicy.delaysMs;
});
