import { isObject, parseJson } from "../encoding/json";
import type { StoredEvent, TakenEvent } from "../store/contract";
import type { WebhookEvent } from "../verify/webhooks";
import { identify, type Queue } from "./queue";

/** A patient's request for deletion, while it is being handled. */
export interface DeletionRequest {
  taken: TakenEvent;
  scope: string | undefined;
}

/** The strings in fields of these names, at any depth. */
function valuesIn(payload: unknown, fields: readonly string[]): string[] {
  const values: string[] = [];
  const nested = [payload];
  for (const value of nested) {
    if (typeof value !== "object" || value === null) continue;
    for (const [name, member] of Object.entries(value)) {
      if (typeof member !== "string") nested.push(member);
      else if (fields.includes(name)) values.push(member.trim());
    }
  }
  return values;
}

/** Decides what the purge of one subject does to each held event. */
export class Purge<Event extends WebhookEvent> {
  readonly #queue: Queue<Event, unknown>;
  readonly #subject: string;
  readonly #requests: DeletionRequest[];

  constructor(queue: Queue<Event, unknown>, subject: string) {
    this.#queue = queue;
    this.#subject = subject;
    const running = [...queue.deletionRequests].sort((a, b) => this.#timeOf(a.taken) - this.#timeOf(b.taken));
    const [subjectField = ""] = queue.webhooks.subjectFields;
    // The latest that names the subject. Else the earliest that names nobody, for its subject was looked up.
    this.#requests = [
      ...running.filter(({ taken }) => this.#isNamedBy(taken)).reverse(),
      ...running.filter(({ taken }) => valuesIn(parseJson(taken.body), [subjectField]).length === 0),
    ];
  }

  /** Text that every match holds, however JSON has escaped the rest, for the store to search by. */
  get searchText(): string | undefined {
    return this.#subject.match(/[\w.:@-]+/g)?.sort((a, b) => b.length - a.length)[0];
  }

  actionFor(stored: StoredEvent): "purge" | "erase_error" | undefined {
    const isNamed = this.#isNamedBy(stored);
    if (isNamed && !this.#isSpared(stored)) return "purge";
    if (stored.error === null) return undefined;
    return isNamed || String(parseJson(stored.error)).includes(this.#subject) ? "erase_error" : undefined;
  }

  #isNamedBy({ body }: TakenEvent): boolean {
    return valuesIn(parseJson(body), this.#queue.webhooks.subjectFields).includes(this.#subject);
  }

  /** Unhandled deletion requests are spared, and so is what happened after the one that is being handled. */
  #isSpared(stored: StoredEvent): boolean {
    const { webhooks } = this.#queue;
    const { eventId, scope } = identify(stored.key);
    if (stored.status !== "done" && webhooks.survivesPurge(webhooks.readStored(stored.body, eventId)))
      return true;
    const request = this.#requests.find((each) => each.scope === scope)?.taken;
    if (request === undefined) return false;
    const laterByMs = this.#timeOf(stored) - this.#timeOf(request);
    // In doubt an event that is still to be handled stays, since handling it erases it too.
    return laterByMs > 0 || (laterByMs === 0 && (stored.status === "pending" || stored.status === "running"));
  }

  /** The provider's own time, since deliveries come in any order. */
  #timeOf({ body, receivedAtMs }: TakenEvent): number {
    const payload = parseJson(body);
    return (isObject(payload) && Date.parse(String(payload[this.#queue.webhooks.timeField]))) || receivedAtMs;
  }
}
