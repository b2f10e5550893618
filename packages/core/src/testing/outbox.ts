import type { OptionNames } from "../options/names";
import { assertOption } from "../options/values";
import { afterAttempt, type RetryPolicy } from "../retry-policy";
import { unlessAborted, withTimeLimit } from "../time/clock";
import { DueHeap } from "../time/due-heap";
import { seededRandom } from "./random";
import type { SignedDelivery } from "./sign";
import type { VirtualClock } from "./virtual-clock";

/** Where a simulator delivers: a URL, or a function such as `receiver.fetch`. */
export type DeliveryTarget = string | URL | ((request: Request) => Response | Promise<Response>);

/** How a simulator misbehaves when it delivers. */
export interface DeliveryOptions {
  /** The chance, from 0 to 1, that a delivered event is sent once more. Default: 0. */
  duplicateRate?: number;
  /** The chance that an event is never sent. Default: 0. */
  dropRate?: number;
  /** Shuffles the events that fall due together. Default: `false`. */
  reorder?: boolean;
  /** Makes the chances repeatable. Default: 1. */
  seed?: number;
}

/** The names of {@link DeliveryOptions}, for `refuseUnknownOptions`. */
export const DELIVERY_OPTIONS: OptionNames<DeliveryOptions> = {
  duplicateRate: true,
  dropRate: true,
  reorder: true,
  seed: true,
};

/** The fate of one event. */
export interface DeliveryRecord<Event> {
  /** The event. */
  readonly event: Event;
  /** Where it stands. */
  status: "pending" | "delivered" | "dead_letter" | "dropped";
  /** The answer to each request so far, duplicates and replays included. */
  readonly answers: (number | "no_answer")[];
}

/** What is particular to one provider's sending. */
export interface OutboxDefinition<Event> extends DeliveryOptions {
  /** The rules to follow. */
  retryPolicy: RetryPolicy;
  /** The provider's clock. */
  clock: VirtualClock;
  /** Builds the request for one attempt. */
  sign(event: Event, attempt: number): Promise<SignedDelivery>;
  /** Stand-in waits, for a provider that publishes none. */
  delaysMs?: readonly number[];
  /** Runs before each send. A status that it returns ends the event unsent. */
  beforeSend?(event: Event): "dead_letter" | "dropped" | undefined;
  /** Runs after each send. */
  afterSend?(succeeded: boolean): void;
}

/** A simulator's sending side. */
export interface Outbox<Event> {
  /** Every event so far, oldest first. */
  readonly deliveries: readonly DeliveryRecord<Event>[];
  /** Sets the endpoint. Events from before the first call are not sent: there was no subscription. */
  deliverTo(target: DeliveryTarget): void;
  /** Queues an event for now. */
  emit(event: Event): void;
  /** Queues a finished event for one more attempt. */
  resend(record: DeliveryRecord<Event>): void;
  /** Drops everything that waits to be sent. */
  dropPending(): void;
  /** Moves the clock by `ms`, making each attempt at its time. With no argument, sends what is due now. */
  advance(ms?: number): Promise<void>;
  /** Moves the clock until nothing waits to be sent. */
  settle(): Promise<void>;
}

interface Attempt<Event> {
  record: DeliveryRecord<Event>;
  number: number;
  dueAt: number;
  /** A duplicate or a replay, which is not retried. */
  extra: boolean;
}

/** Builds the sending side of a simulator: retries, duplicates and reordering on a virtual clock. */
export function createOutbox<Event>(definition: OutboxDefinition<Event>): Outbox<Event> {
  const { retryPolicy, clock, duplicateRate = 0, dropRate = 0 } = definition;
  assertOption(duplicateRate >= 0 && duplicateRate <= 1, "`duplicateRate` must be from 0 to 1.");
  assertOption(dropRate >= 0 && dropRate <= 1, "`dropRate` must be from 0 to 1.");
  const random = seededRandom(definition.seed ?? 1);
  const deliveries: DeliveryRecord<Event>[] = [];
  const waiting = new Set<Attempt<Event>>();
  let timeline = new DueHeap<Attempt<Event>>();
  let target: DeliveryTarget | undefined;

  function queue(attempt: Attempt<Event>): void {
    waiting.add(attempt);
    timeline.push(attempt.dueAt, attempt);
  }

  async function post(delivery: SignedDelivery): Promise<number | "no_answer"> {
    const to = target as DeliveryTarget;
    return withTimeLimit(retryPolicy.timeoutMs, undefined, async (signal) => {
      const init = { ...delivery, method: "POST", redirect: "manual" } as const;
      const answering =
        typeof to === "function"
          ? to(new Request("http://localhost/", init))
          : fetch(to, { ...init, signal });
      const response = await unlessAborted(answering, signal);
      await unlessAborted(response.arrayBuffer(), signal);
      return response.status;
    }).catch(() => "no_answer" as const);
  }

  async function send(attempt: Attempt<Event>): Promise<void> {
    const { record, number, extra } = attempt;
    const blocked = definition.beforeSend?.(record.event);
    if (blocked) {
      if (!extra) record.status = blocked;
      return;
    }
    const status = await post(await definition.sign(record.event, number));
    record.answers.push(status);
    const next = afterAttempt(retryPolicy, { attempt: number, status });
    if (next.outcome === "delivered") {
      record.status = "delivered";
      if (!extra && random() < duplicateRate) queue({ ...attempt, dueAt: clock.now(), extra: true });
    } else if (!extra && next.outcome === "retry") {
      const delayMs = next.delayMs ?? definition.delaysMs?.[number - 1] ?? 0;
      queue({ record, number: number + 1, dueAt: clock.now() + delayMs, extra });
    } else if (!extra && next.outcome !== "retry") {
      record.status = next.outcome;
    }
    definition.afterSend?.(next.outcome === "delivered");
  }

  async function sendUntil(end: number): Promise<void> {
    for (let nextAt = timeline.nextAt; nextAt !== undefined; nextAt = timeline.nextAt) {
      if (nextAt > Math.max(end, clock.now())) return;
      clock.advance(Math.max(0, nextAt - clock.now()));
      const due: { attempt: Attempt<Event>; rank: number }[] = [];
      for (let attempt = timeline.pop(clock.now()); attempt; attempt = timeline.pop(clock.now())) {
        due.push({ attempt, rank: definition.reorder ? random() : 0 });
      }
      for (const { attempt } of due.sort((a, b) => a.rank - b.rank))
        if (waiting.delete(attempt)) await send(attempt);
    }
  }

  return {
    deliveries,
    deliverTo(endpoint) {
      assertOption(
        typeof endpoint === "function" || URL.canParse(String(endpoint)),
        "`deliverTo` takes a URL or a function such as `receiver.fetch`.",
      );
      target = endpoint;
    },
    emit(event) {
      if (target === undefined) return;
      const dropped = random() < dropRate;
      const record: DeliveryRecord<Event> = { event, status: dropped ? "dropped" : "pending", answers: [] };
      deliveries.push(record);
      if (!dropped) queue({ record, number: 1, dueAt: clock.now(), extra: false });
    },
    resend(record) {
      queue({ record, number: record.answers.length + 1, dueAt: clock.now(), extra: true });
    },
    dropPending() {
      for (const { record, extra } of waiting) if (!extra) record.status = "dropped";
      waiting.clear();
      timeline = new DueHeap();
    },
    async advance(ms = 0) {
      const end = clock.now() + ms;
      await sendUntil(end);
      clock.advance(Math.max(0, end - clock.now()));
    },
    settle: () => sendUntil(Infinity),
  };
}
