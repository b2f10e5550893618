import { HooksError } from "../errors/hooks-error";
import { attemptOnce } from "../idempotency/once";
import { refuseUnknownOptions } from "../options/names";
import { assertOption } from "../options/values";
import type { Store, TransactionalStore } from "../store/contract";
import { wrapStore } from "../store/wrapper";
import type { WebhookEvent } from "../verify/webhooks";
import {
  ACCEPTED,
  createEndpoint,
  ENDPOINT_OPTIONS,
  type Endpoint,
  type EndpointOptions,
  endpointSettings,
  failureAnswer,
  type HandlerContext,
  type Verified,
} from "./endpoint";
import type { Answer } from "./incoming";
import { reportIfUnrecognized } from "./unrecognized";

/** The options of {@link createReceiver}. */
export interface ReceiverOptions<Event extends WebhookEvent, Tx> extends EndpointOptions<Event> {
  /** Holds the claims. */
  store: TransactionalStore<Tx>;
  /** Runs once per event, before the answer. If it throws, the provider's next attempt runs it again. */
  handler: (event: Event, context: HandlerContext<Tx>) => unknown;
}

/** The options of {@link createReceiver} on a store that has no `transaction`, such as Redis. */
export interface PlainReceiverOptions<Event extends WebhookEvent> extends EndpointOptions<Event> {
  /** Holds the claims. */
  store: Store;
  /** Runs once per event, before the answer. If it throws, the provider's next attempt runs it again. */
  handler: (event: Event, context: Omit<HandlerContext<never>, "transaction">) => unknown;
}

/**
 * Makes an endpoint that verifies each delivery, handles it once, and then answers.
 *
 * @example
 * ```ts
 * import { createReceiver } from "@hooks/core";
 * import { sqliteStore } from "@hooks/core/sqlite";
 * import { finchnodeWebhooks } from "@hooks/finchnode";
 * import Database from "better-sqlite3";
 *
 * const receiver = createReceiver({
 *   webhooks: finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET }),
 *   store: sqliteStore(new Database("app.db")),
 *   handler: (event, { transaction }) =>
 *     transaction((db) => db.prepare("INSERT INTO events VALUES (?, ?)").run(event.id, event.type)),
 * });
 * export const POST = receiver.fetch;
 * ```
 */
export function createReceiver<Event extends WebhookEvent, Tx>(options: ReceiverOptions<Event, Tx>): Endpoint;
/** The same on a store that has no `transaction`, such as Redis. */
export function createReceiver<Event extends WebhookEvent>(options: PlainReceiverOptions<Event>): Endpoint;
export function createReceiver<Event extends WebhookEvent, Tx>(
  options: ReceiverOptions<Event, Tx> | PlainReceiverOptions<Event>,
): Endpoint {
  refuseUnknownOptions("createReceiver", options, { ...ENDPOINT_OPTIONS, store: true, handler: true });
  const settings = endpointSettings(options);
  const { name, limits, report, audience } = settings;
  const { handler } = options;
  const store = wrapStore(options.store);
  assertOption(typeof handler === "function", "`handler` must be a function.");

  async function accept({ event, key, scope }: Verified<Event>): Promise<Answer> {
    const receivedAt = new Date();
    const about = audience && { eventId: event.id, scope, eventType: event.type };
    const outcome = await attemptOnce<Tx, unknown>(store, key, limits, report, (attempt) => {
      reportIfUnrecognized(report, event, scope);
      const context = attempt.context({ scope, receivedAt });
      if (!about) return handler(event, context);
      audience.tell({ type: "received", name, ...about });
      return audience.wrap(
        { type: "handle", name, events: [about] },
        () => handler(event, context),
        attempt.outcome,
      );
    });
    if (about && (!outcome?.failed || outcome.committed)) {
      audience.tell({ type: outcome ? "handled" : "duplicate", name, ...about });
    }
    if (!outcome?.failed) return ACCEPTED;
    const { error } = outcome;
    report(error, { kind: "handler", eventId: event.id, scope });
    if (outcome.committed) return ACCEPTED;
    const temporary = error instanceof HooksError && error.status === 503;
    return temporary ? failureAnswer(503, error.code) : failureAnswer(500, "handler_failed");
  }

  return createEndpoint(options, settings, accept, () => store.pruneIfDue(1, report));
}
