import type { WebhookEvent } from "@hooks/core";
import { isObject, type Wake } from "@hooks/core/provider";
import { canonicalId } from "./ids";

/** What these do moves `last_edited_time`. Anything else may leave no trace that a read by time could find. */
const TIMED_ACTIONS = new Set(["created", "content_updated", "properties_updated", "locked", "unlocked"]);
/** A page directly inside one of these is not a row. */
const ROWLESS_PARENTS = new Set<unknown>(["page", "block", "space", "workspace"]);

function field(value: unknown, name: string): unknown {
  return isObject(value) ? value[name] : undefined;
}

function concerns(family: string, action: string, payload: unknown, dataSourceId: string): boolean {
  const isOurs = (id: unknown): boolean =>
    typeof id === "string" && canonicalId(id) === canonicalId(dataSourceId);
  if (family !== "page") return isOurs(field(field(payload, "entity"), "id"));
  // A move names only where the page went, so any move may have been out of this source.
  if (action === "moved") return true;
  const parent = field(field(payload, "data"), "parent");
  const named = field(parent, "data_source_id");
  if (typeof named === "string") return isOurs(named);
  const type = field(parent, "type");
  return isOurs(field(parent, "id")) || !(type === "data_source" || ROWLESS_PARENTS.has(type));
}

/** The reads that an event calls for. Their keys name no row, so a burst merges into one read. */
export function wakesFor(event: WebhookEvent, dataSourceId: string, lateByMs: number): Wake[] {
  const payload = event.type === "unrecognized" ? field(event, "payload") : event;
  const type = field(payload, "type");
  const [, family, action] =
    /^(page|database|data_source)\.(.+)/.exec(typeof type === "string" ? type : "") ?? [];
  if (!family || !action || !concerns(family, action, payload, dataSourceId)) return [];
  const reads: Wake[] = [{ key: ["read"] }, { key: ["read-late"], afterMs: lateByMs }];
  if (TIMED_ACTIONS.has(action)) return reads;
  return [
    ...reads,
    { key: ["compare"], compare: true },
    { key: ["compare-late"], compare: true, afterMs: lateByMs },
  ];
}
