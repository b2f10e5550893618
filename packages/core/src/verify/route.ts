import type { WebhookEvent } from "./webhooks";

/** An event type, a family such as `comment.*`, or `*` for anything else. */
export type EventPattern<Type extends string> =
  Type | (Type extends `${infer Family}.${string}` ? `${Family}.*` : never) | "*";

/** The events that a pattern selects. */
export type EventsMatching<Event extends WebhookEvent, Pattern> = Pattern extends `${infer Prefix}*`
  ? Extract<Event, { type: `${Prefix}${string}` }>
  : Extract<Event, { type: Pattern }>;

/** Handlers by event type or family. Each receives the narrowed event. */
export type Routes<Event extends WebhookEvent> = {
  [Pattern in EventPattern<Event["type"]>]?: (event: EventsMatching<Event, Pattern>) => unknown;
};

/**
 * Calls the one handler that fits best: the event's own type, else its family, else `*`. An event
 * with no handler is ignored.
 *
 * @example
 * ```ts
 * import type { BottariEvent } from "@hooks/bottari";
 * import { route } from "@hooks/core";
 *
 * const handler = (event: BottariEvent) =>
 *   route(event, {
 *     "page.created": (created) => console.log("new page", created.entity.id),
 *     "comment.*": (comment) => console.log("comment on", comment.data.page_id),
 *   });
 * ```
 */
export async function route<Event extends WebhookEvent>(
  event: Event,
  routes: NoInfer<Routes<Event>>,
): Promise<void> {
  const handlers = routes as Record<string, ((event: Event) => unknown) | undefined>;
  const family = `${event.type.split(".", 1)[0]}.*`;
  await (handlers[event.type] ?? handlers[family] ?? handlers["*"])?.(event);
}
