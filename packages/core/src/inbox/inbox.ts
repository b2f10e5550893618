import { handlerTimeout } from "../idempotency/attempt";
import { refuseUnknownOptions } from "../options/names";
import { assertOption, wholeNumber } from "../options/values";
import {
  ACCEPTED,
  createEndpoint,
  ENDPOINT_OPTIONS,
  type Endpoint,
  type EndpointOptions,
  endpointSettings,
  type Verified,
} from "../receive/endpoint";
import type { TransactionalStore } from "../store/contract";
import { escapePart } from "../store/keys";
import { wrapStore } from "../store/wrapper";
import { refusePromise } from "../verify/synchronous";
import type { WebhookEvent } from "../verify/webhooks";
import type { AnyHandler, BatchHandler, InboxHandler } from "./handlers";
import { type InboxControls, inboxControls } from "./held-events";
import type { Queue } from "./queue";
import { Retries, type RetryOptions } from "./retries";
import { Worker } from "./worker";

/** The options of {@link createInbox}. */
export interface InboxOptions<Event extends WebhookEvent, Tx> extends EndpointOptions<Event>, RetryOptions {
  /** Holds the events: SQLite, PostgreSQL or memory. */
  store: TransactionalStore<Tx>;
  /**
   * Events with the same key and scope run one at a time across all workers. It is called when an event
   * is stored; return nothing for no key. An event that waits for a retry does not hold its key.
   */
  key?: (event: Event) => string | null | undefined;
}

/** The options of {@link Inbox.work}. */
export interface WorkOptions {
  /** The most handlers to run at once, each with an event or a batch. Default: 10. */
  concurrency?: number;
  /** Stops the worker gracefully: nothing more starts, and running handlers finish. */
  signal?: AbortSignal;
  /** The longest that an idle worker takes to see an event stored by another process. Default: 250. */
  pollMs?: number;
}

/** The options of {@link Inbox.drain}. */
export interface DrainOptions extends Omit<WorkOptions, "pollMs"> {
  /** Nothing starts in its last fifth, and handlers that outlast it are aborted. Default: 25 seconds. */
  budgetMs?: number;
}

/** What one {@link Inbox.drain} did. */
export interface DrainResult {
  /** Events handled. */
  handled: number;
  /** Attempts that failed. */
  failed: number;
  /** Whether events are still due. Those that wait for a retry are not. */
  more: boolean;
}

/** An endpoint that stores events, with the means to work them off and to look after them. */
export interface Inbox<Event, Tx> extends Endpoint, InboxControls<Event> {
  /** Handles events as they come. It outlasts a failing store, and resolves once stopped and idle. */
  work(handler: InboxHandler<Event, Tx> | BatchHandler<Event, Tx>, options?: WorkOptions): Promise<void>;
  /** Handles what is due within a time budget, for cron jobs and serverless. Rejects if the store fails. */
  drain(
    handler: InboxHandler<Event, Tx> | BatchHandler<Event, Tx>,
    options?: DrainOptions,
  ): Promise<DrainResult>;
  /** Answers 503 from now on, stops the workers, and resolves when running handlers have ended. */
  close(): Promise<void>;
}

/** Keys are cut to fit an index. Two that then agree only wait for each other. */
const MAX_ORDER_KEY_LENGTH = 1500;

/**
 * Makes an endpoint that verifies each delivery, commits it, and then answers. Workers handle it later.
 *
 * @example
 * ```ts
 * import { createInbox } from "@hooks/core";
 * import { postgresStore } from "@hooks/core/postgres";
 * import { finchnodeWebhooks } from "@hooks/finchnode";
 * import pg from "pg";
 *
 * const inbox = createInbox({
 *   webhooks: finchnodeWebhooks({ secret: process.env.FINCHNODE_WEBHOOK_SECRET }),
 *   store: postgresStore(new pg.Pool()),
 * });
 * export const POST = inbox.fetch;
 *
 * void inbox.work((event, { transaction }) =>
 *   transaction((tx) => tx.query("INSERT INTO events VALUES ($1, $2)", [event.id, event.type])),
 * );
 * ```
 */
export function createInbox<Event extends WebhookEvent, Tx>(
  options: InboxOptions<Event, Tx>,
): Inbox<Event, Tx> {
  assertOption(
    !("handler" in Object(options)),
    "An inbox takes no `handler`. Pass it to `inbox.work` or `inbox.drain`.",
  );
  refuseUnknownOptions("createInbox", options, {
    ...ENDPOINT_OPTIONS,
    store: true,
    key: true,
    maxAttempts: true,
    backoffMs: true,
  });
  const settings = endpointSettings(options);
  const { name, audience } = settings;
  const { webhooks } = options;
  const store = wrapStore(options.store);
  store.assertTransactional("The inbox");
  assertOption(
    options.key === undefined || typeof options.key === "function",
    "`key` must be a function of the event.",
  );
  const queue: Queue<Event, Tx> = {
    ...settings,
    id: escapePart(settings.name),
    store,
    webhooks,
    retries: new Retries(options, webhooks.retryPolicy.windowMs, settings.report),
    deletionRequests: new Set(),
    isBatchingUnsafe: false,
  };
  const workers = new Map<Worker<Event, Tx>, Promise<void>>();
  let closed = false;

  function wakeWorkers(): void {
    for (const worker of workers.keys()) worker.wake();
  }

  function orderKeyOf(event: Event, scope: string | undefined): string | null {
    try {
      const key = refusePromise("key", options.key?.(event)) ?? "";
      if (key === "") return null;
      return `${queue.id}/${escapePart(scope ?? "")}/${escapePart(String(key))}`.slice(
        0,
        MAX_ORDER_KEY_LENGTH,
      );
    } catch (error) {
      // Refusing would lose the event, since every retry would fail the same way.
      settings.report(error, { kind: "handler", eventId: event.id, scope });
      return null;
    }
  }

  function newWorker(
    handler: AnyHandler<Event, Tx>,
    work: WorkOptions,
    budgetMs = Infinity,
  ): Worker<Event, Tx> {
    assertOption(
      typeof handler === "function" || typeof handler?.handle === "function",
      "The inbox needs a handler function, or the result of `inBatches`.",
    );
    return new Worker(queue, handler, {
      concurrency: wholeNumber("concurrency", work.concurrency ?? 10, 1, 10_000),
      timeLimitMs: Math.min(settings.limits.handlerTimeoutMs, budgetMs),
    });
  }

  async function run(
    worker: Worker<Event, Tx>,
    signal: AbortSignal | undefined,
    pollMs?: number,
  ): Promise<void> {
    if (closed || signal?.aborted) return;
    signal?.addEventListener("abort", worker.stop);
    const running = worker.run(pollMs);
    workers.set(worker, running);
    await running.finally(() => {
      workers.delete(worker);
      signal?.removeEventListener("abort", worker.stop);
    });
  }

  /** Gives whether the event is new. */
  function enqueue({ event, key, scope, body }: Verified<Event>, trace?: string): Promise<boolean> {
    const orderKey = orderKeyOf(event, scope);
    return store.enqueue({
      key,
      queue: queue.id,
      body,
      orderKey,
      tenant: scope && escapePart(scope),
      trace,
      isObserved: audience !== undefined,
    });
  }

  const endpoint = createEndpoint(options, settings, async (delivery) => {
    if (audience === undefined) {
      await enqueue(delivery);
    } else {
      const { scope } = delivery;
      const { id: eventId, type: eventType } = delivery.event;
      const isNew = await audience.wrap(
        { type: "enqueue", name, events: [{ eventId, scope, eventType }] },
        (trace) => enqueue(delivery, trace),
      );
      audience.tell({ type: isNew ? "received" : "duplicate", name, eventId, scope, eventType });
    }
    wakeWorkers();
    return ACCEPTED;
  });
  const controls = inboxControls(queue, wakeWorkers);
  const stopWatching = audience?.watch({ type: "inbox", name, status: controls.status });

  return {
    ...endpoint,
    ...controls,
    work(handler, work = {}) {
      refuseUnknownOptions("work", work, { concurrency: true, signal: true, pollMs: true });
      return run(newWorker(handler, work), work.signal, wholeNumber("pollMs", work.pollMs ?? 250));
    },
    async drain(handler, drain = {}) {
      refuseUnknownOptions("drain", drain, { concurrency: true, signal: true, budgetMs: true });
      const budgetMs = wholeNumber("budgetMs", drain.budgetMs ?? 25_000);
      const worker = newWorker(handler, drain, budgetMs);
      const timers = [
        setTimeout(worker.stop, budgetMs * 0.8),
        setTimeout(() => worker.abort(handlerTimeout(`the drain's budget of ${budgetMs} ms`)), budgetMs),
      ];
      await run(worker, drain.signal).finally(() => timers.forEach(clearTimeout));
      const { due } = await store.countEvents(queue.id);
      return { ...worker.counts, more: due > 0 };
    },
    async close() {
      closed = true;
      stopWatching?.();
      for (const worker of workers.keys()) worker.stop();
      await Promise.allSettled([endpoint.close(), ...workers.values()]);
    },
  };
}
