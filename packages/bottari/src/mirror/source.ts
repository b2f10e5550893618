import type { Clock, MirrorSource, MirrorUpsert, WebhookEvent } from "@hooks/core";
import type { MirrorContext, Task } from "@hooks/core/provider";
import type { BottariDelete, BottariUpsert } from "../catch-up/catch-up";
import { floorToMinute } from "../catch-up/query";
import type { Reader } from "../catch-up/read";
import { compare, wantComparison } from "./comparison";
import { stableContent } from "./content";
import { check, noteClaim, readForEvent, retryRow, type SetAside, verifyClaims } from "./reads";
import { rereadPartialRows } from "./reread";
import { Run, type Steps } from "./run";
import { type Claim, READ, rulesFor, tasksFor } from "./tasks";
import { checkTrash } from "./trash";

/** A row leaves a mirror's copy. */
export interface BottariMirrorDelete extends BottariDelete {
  /**
   * `trashed`: the trash lists it. `missing`: two scans of all live rows lacked it, so it was purged, moved or
   * trashed. `source_removed`: a group's `remove` asked for it.
   */
  reason: "trashed" | "missing" | "source_removed";
}

/** What a Bottari mirror applies. */
export type BottariMirrorChange = (BottariUpsert & MirrorUpsert) | BottariMirrorDelete;

/** Bottari states no limit. This is Notion's three requests a second. */
const ASSUMED_REQUESTS_PER_MINUTE = 180;

function retryOf(change: BottariMirrorChange): Task {
  const data: SetAside =
    change.type === "upsert"
      ? { minute: floorToMinute(Date.parse(change.row.last_edited_time)) || 0, backfill: change.backfill }
      : { reason: change.reason };
  return { key: ["row", change.id], data };
}

async function* read(reader: Reader, { key, data }: Task, context: MirrorContext): Steps {
  const [kind, first = "", second = ""] = key;
  if (kind === "read-late") return yield { changes: [], tasks: [READ] };
  const run = await Run.open(reader, context);
  switch (kind) {
    case "check":
      return yield* check(run);
    case "read":
      return yield* readForEvent(run);
    case "trash":
      return yield* checkTrash(run);
    case "claim":
    case "claim-late":
      return yield* noteClaim(run, first as Claim, second);
    case "verify":
      return yield* verifyClaims(run);
    case "comparison":
      return yield* compare(run);
    case "reread":
      return yield* rereadPartialRows(run);
    case "row":
      return yield* retryRow(run, first, data as SetAside);
    default:
      return yield wantComparison(run);
  }
}

export function source(
  reader: Reader,
  clock: Clock | undefined,
): MirrorSource<BottariMirrorChange, WebhookEvent> {
  const { identity, dataSourceId, overlapMs } = reader;
  return {
    identity,
    clock,
    assumedLimit: ASSUMED_REQUESTS_PER_MINUTE,
    tasksFor: (event) => tasksFor(event, dataSourceId, overlapMs),
    rulesFor,
    read: (task, context) => read(reader, task, context),
    effectOf: (change) =>
      change.type === "upsert"
        ? { type: "upsert", row: [change.id], content: stableContent(change.row) }
        : { type: "delete", row: [change.id] },
    removalOf: ([id = ""]) => ({ type: "delete", dataSourceId, id, reason: "source_removed" }),
    retryOf,
  };
}
