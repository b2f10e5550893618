/* The keys "read", "read-late", "compare" and "compare-late" are those of release 0.1.0. */
import type { WebhookEvent } from "@hooks/core";
import { isObject, type Priority, type Task, type TaskRules } from "@hooks/core/provider";
import { canonicalId } from "../ids";

/** What an event says has happened to a row, none of which need move its time. */
export type Claim = "trashed" | "left" | "arrived";

export const READ: Task = { key: ["read"] };
export const VERIFY: Task = { key: ["verify"] };
export const TRASH: Task = { key: ["trash"] };
export const REREAD: Task = { key: ["reread"] };
export const comparisonTask = (priority: Priority, afterMs = 0): Task => ({
  key: ["comparison", priority],
  afterMs,
});

/** What these do moves `last_edited_time`. Anything else may leave no trace that a read by time could find. */
const TIMED_ACTIONS = new Set(["created", "content_updated", "properties_updated", "locked", "unlocked"]);
/** A page directly inside one of these is not a row. */
const ROWLESS_PARENTS = new Set<unknown>(["page", "block", "space", "workspace"]);

function field(value: unknown, name: string): unknown {
  return isObject(value) ? value[name] : undefined;
}

/** Every task has all rows to itself, because one that read a row earlier must not write it later. */
export function rulesFor({ key: [kind, detail = ""] }: Task): TaskRules {
  switch (kind) {
    case "check":
      return { priority: "search", rows: [] };
    case "trash":
    case "reread":
      return { priority: "check", rows: [] };
    case "comparison":
      return { priority: detail as Priority, rows: [], last: detail === "event" };
    case "verify":
      return { priority: "event", rows: [], last: true };
    case "row":
      return { priority: "event", rows: [], about: { id: detail } };
    default:
      return { priority: "event", rows: [] };
  }
}

/** Whether a page's parent is the data source. `undefined` if the event does not say. */
function isInside(payload: unknown, isOurs: (id: unknown) => boolean): boolean | undefined {
  const parent = field(field(payload, "data"), "parent");
  const named = field(parent, "data_source_id");
  if (typeof named === "string") return isOurs(named);
  if (isOurs(field(parent, "id"))) return true;
  const type = field(parent, "type");
  return type === "data_source" || ROWLESS_PARENTS.has(type) ? false : undefined;
}

function claimsOf(action: string, inside: boolean | undefined): Claim[] | undefined {
  if (action === "deleted") return ["trashed"];
  if (action === "undeleted") return ["arrived"];
  if (action !== "moved") return undefined;
  // A move names only where the page went, so any move may have been out of this source.
  if (inside === undefined) return ["left", "arrived"];
  return inside ? ["arrived"] : ["left"];
}

/** The tasks that an event calls for, now and again once a late write would show. */
export function tasksFor(event: WebhookEvent, dataSourceId: string, lateByMs: number): Task[] {
  const payload = event.type === "unrecognized" ? field(event, "payload") : event;
  const type = field(payload, "type");
  const [, family, action = ""] =
    /^(page|database|data_source)\.(.+)/.exec(typeof type === "string" ? type : "") ?? [];
  const isOurs = (id: unknown): boolean =>
    typeof id === "string" && canonicalId(id) === canonicalId(dataSourceId);
  const id = field(field(payload, "entity"), "id");
  const inside = family === "page" ? isInside(payload, isOurs) : family !== undefined && isOurs(id);
  if (inside === false && (family !== "page" || action !== "moved")) return [];

  const twice = (kind: string, ...rest: string[]): Task[] => [
    { key: [kind, ...rest] },
    { key: [`${kind}-late`, ...rest], afterMs: lateByMs },
  ];
  // These keys name no row, so a burst merges into one read.
  if (TIMED_ACTIONS.has(action)) return twice("read");
  const claims = family === "page" ? claimsOf(action, inside) : undefined;
  if (claims && typeof id === "string") return claims.flatMap((claim) => twice("claim", claim, id));
  return [...twice("read"), ...twice("compare")];
}
