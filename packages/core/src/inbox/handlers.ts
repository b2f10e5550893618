import type { AttemptContext } from "../idempotency/attempt";
import { refuseUnknownOptions } from "../options/names";
import { assertOption, wholeNumber } from "../options/values";
import type { HandlerContext } from "../receive/endpoint";

/** What an inbox's handler gets besides the event. */
export interface InboxContext<Tx> extends HandlerContext<Tx> {
  /** Which attempt this is, from 1. */
  readonly attempt: number;
  /** When the event was stored, or last replayed. */
  readonly receivedAt: Date;
}

/** Handles one stored event. If it throws, the event is tried again later. */
export type InboxHandler<Event, Tx> = (event: Event, context: InboxContext<Tx>) => unknown;

/** One event of a batch. */
export interface BatchDelivery<Event> {
  /** The event. */
  readonly event: Event;
  /** The tenant, where the inbox has a `scope` function. */
  readonly scope: string | undefined;
  /** Which attempt this is, from 1. */
  readonly attempt: number;
  /** When the event was stored, or last replayed. */
  readonly receivedAt: Date;
}

/** A handler of many events at a time, for `work` and `drain`. {@link inBatches} makes one. */
export interface BatchHandler<Event, Tx> {
  /** Handles one batch. */
  readonly handle: (deliveries: BatchDelivery<Event>[], context: AttemptContext<Tx>) => unknown;
  /** The most events in one. */
  readonly size: number;
}

/** The options of {@link inBatches}. */
export interface BatchOptions {
  /** The most events in one call, up to 1,000. Default: 1,000. */
  size?: number;
}

/**
 * Handles many events in one call and one `transaction`, whose completions commit together. A batch is what is
 * due now, so a lone event waits for nothing. It can hold several tenants' events, and several of one `key`,
 * oldest first. If it fails, it is tried in smaller parts, and only an event that fails alone spends an attempt.
 * Call `transaction` once for the whole batch: the first call completes every event.
 *
 * @example
 * ```ts
 * import { type Inbox, inBatches } from "@hooks/core";
 * import type { FinchnodeEvent } from "@hooks/finchnode";
 * import type { PoolClient } from "pg";
 *
 * declare const inbox: Inbox<FinchnodeEvent, PoolClient>;
 *
 * void inbox.work(
 *   inBatches((deliveries, { transaction }) => {
 *     const ids = deliveries.map(({ event }) => event.id);
 *     return transaction((tx) => tx.query("INSERT INTO events SELECT unnest($1::text[])", [ids]));
 *   }),
 * );
 * ```
 */
export function inBatches<Event, Tx>(
  handle: (deliveries: BatchDelivery<Event>[], context: AttemptContext<Tx>) => unknown,
  options: BatchOptions = {},
): BatchHandler<Event, Tx> {
  assertOption(typeof handle === "function", "`inBatches` takes a handler function.");
  refuseUnknownOptions("inBatches", options, { size: true });
  return { handle, size: wholeNumber("size", options.size ?? 1000, 1, 1000) };
}

export type AnyHandler<Event, Tx> = InboxHandler<Event, Tx> | BatchHandler<Event, Tx>;
