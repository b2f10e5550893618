import type { OperatorFact } from "../observe/facts";
import { refuseUnknownOptions } from "../options/names";
import { assertOption, nonBlank } from "../options/values";
import type { EventEdit, EventQuery, StoredEvent } from "../store/contract";
import { encodeKey } from "../store/keys";
import type { WebhookEvent } from "../verify/webhooks";
import { Purge } from "./purge";
import { PurgeLog } from "./purge-log";
import { identify, type Queue } from "./queue";

/** An event whose body the inbox still holds. */
export interface HeldEvent<Event> {
  /** The event's id. */
  id: string;
  /** Its tenant. */
  scope: string | undefined;
  /** `unrecognized` is an event that was handled as such with no transaction, and can be replayed. */
  status: "pending" | "running" | "dead" | "unrecognized";
  /** The event, as this release reads it. */
  event: Event;
  /** Attempts so far. */
  attempts: number;
  /** When it was stored or last replayed. */
  receivedAt: Date;
  /** The last failure's name and message, cut to 2,000 characters. */
  error: string | undefined;
}

/** An event of which only the id is left, until `retentionMs` has passed. */
export interface DoneEvent {
  /** The event's id. */
  id: string;
  /** Its tenant. */
  scope: string | undefined;
  /** It was handled, or else discarded or purged. A copy of it is acknowledged and dropped. */
  status: "done";
  /** Its body has been erased. */
  event?: undefined;
}

/** Names a held event: its id, or an object with its id and scope, such as a {@link HeldEvent}. */
export type EventRef = string | { id: string; scope?: string | undefined };

/** The numbers to alert on, across all of an inbox's tenants. */
export interface InboxStatus {
  /** Events that wait for a first attempt or a retry. */
  pending: number;
  /** How long the oldest of them has been in the inbox, or 0 with none. */
  oldestPendingMs: number;
  /** Events that a worker holds. */
  running: number;
  /** Dead letters. */
  dead: number;
}

/** The operator's side of an inbox. */
export interface InboxControls<Event> {
  /** Counts the inbox's events. */
  status(): Promise<InboxStatus>;
  /** Goes through the events of one status, by tenant and id. By default those are the dead letters. */
  list(status?: HeldEvent<Event>["status"]): AsyncIterable<HeldEvent<Event>>;
  /** Gives one event in any state, or `undefined` if it never arrived or its id has expired. */
  inspect(event: EventRef): Promise<HeldEvent<Event> | DoneEvent | undefined>;
  /** Queues a dead letter or a kept event afresh. Gives `false` if it is neither. */
  replay(event: EventRef): Promise<boolean>;
  /** Erases a dead letter or a kept event. Its id still counts as seen. Gives `false` if it is neither. */
  discard(event: EventRef): Promise<boolean>;
  /**
   * Erases the bodies of a subject's events, and the errors that mention it, in one scope or in all, and gives
   * the number of bodies. No handler starts on those events in this process, and no `transaction` commits for
   * them in any. A deletion request keeps its body until it is handled, and when its handler calls this, events
   * that happened after the request are left to be handled.
   */
  purge(target: { subject: string; scope?: string }): Promise<number>;
}

const PAGE_SIZE = 200;
const LISTED = ["pending", "running", "dead", "unrecognized"];

export function inboxControls<Event extends WebhookEvent, Tx>(
  inbox: Queue<Event, Tx>,
  onReplay: () => void,
): InboxControls<Event> {
  const { id: queue, name, store, webhooks, audience } = inbox;
  const { retentionMs } = inbox.limits;

  function keyOf(ref: EventRef): string {
    const { id, scope } = typeof ref === "string" ? { id: ref, scope: "" } : ref;
    return encodeKey([name, scope ?? "", nonBlank("id", id)]);
  }

  function held({ key, status, body, attempts, receivedAtMs, error }: StoredEvent): HeldEvent<Event> {
    const { eventId: id, scope } = identify(key);
    return {
      id,
      scope,
      status: status === "done" ? "unrecognized" : status,
      event: webhooks.readStored(body, id),
      attempts,
      receivedAt: new Date(receivedAtMs),
      error: error === null ? undefined : JSON.parse(error),
    };
  }

  async function* pages(query: Partial<EventQuery>): AsyncGenerator<StoredEvent[]> {
    for (let after = ""; ; ) {
      const page = await store.findEvents({ ...query, queue, after, limit: PAGE_SIZE });
      yield page;
      if (page.length < PAGE_SIZE) return;
      after = (page.at(-1) as StoredEvent).key;
    }
  }

  async function edit(keys: string[], change: EventEdit, type?: OperatorFact["type"]): Promise<number> {
    const edited = keys.length === 0 ? 0 : await store.editEvents(keys, change);
    if (type && edited > 0) for (const key of keys) audience?.tell({ type, name, ...identify(key) });
    return edited;
  }

  return {
    async status() {
      const { pending, oldestPendingMs, running, dead } = await store.countEvents(queue);
      return { pending, oldestPendingMs: Math.max(0, Math.round(oldestPendingMs ?? 0)), running, dead };
    },
    async *list(status = "dead") {
      assertOption(LISTED.includes(status), '`list` takes "pending", "running", "dead" or "unrecognized".');
      for await (const page of pages({ status: status === "unrecognized" ? "done" : status }))
        yield* page.map(held);
    },
    async inspect(ref) {
      const key = keyOf(ref);
      const [event] = await store.findEvents({ queue, key, after: "", limit: 1 });
      if (event) return held(event);
      const { eventId: id, scope } = identify(key);
      return (await store.isCompleted(key)) ? { id, scope, status: "done" } : undefined;
    },
    async replay(ref) {
      const replayed = await edit([keyOf(ref)], { action: "replay" }, "replayed");
      onReplay();
      return replayed > 0;
    },
    discard: async (ref) => (await edit([keyOf(ref)], { action: "discard", retentionMs }, "discarded")) > 0,
    async purge(target) {
      refuseUnknownOptions("purge", target, { subject: true, scope: true });
      const purge = new Purge(inbox, nonBlank("subject", target.subject).trim());
      let purged = 0;
      for await (const page of pages({ containing: purge.searchText })) {
        const keys: Record<"purge" | "erase_error", string[]> = { purge: [], erase_error: [] };
        for (const stored of page) {
          if (target.scope !== undefined && identify(stored.key).scope !== target.scope) continue;
          const action = purge.actionFor(stored);
          if (action) keys[action].push(stored.key);
        }
        purged += await edit(keys.purge, { action: "purge", retentionMs }, "purged");
        if (keys.purge.length > 0) PurgeLog.add(keys.purge);
        await edit(keys.erase_error, { action: "erase_error" });
      }
      return purged;
    },
  };
}
