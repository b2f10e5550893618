import {
  type Attributes,
  context,
  type Link,
  type Span,
  SpanKind,
  SpanStatusCode,
  TraceFlags,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import type { ErrorSummary } from "../errors/redact";
import type { Fact } from "../observe/facts";
import type { EventWork, MirrorWork, RequestWork, Work, WorkEvent } from "../observe/observer";
import { answerAttributes, messagingAttributes, operationOf } from "./attributes";

/** The W3C `traceparent` format, which starts with its version. Baggage is never stored. */
const TRACEPARENT = /^00-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})$/;

/** Only a span that is exported is worth a link. */
function traceparentOf(span: Span): string | undefined {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return traceFlags & TraceFlags.SAMPLED ? `00-${traceId}-${spanId}-01` : undefined;
}

function linkTo(event: WorkEvent): Link[] {
  const [, traceId, spanId, flags = ""] = TRACEPARENT.exec(event.trace ?? "") ?? [];
  if (!traceId || !spanId) return [];
  const delivery = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
  return [{ context: delivery, attributes: eventAttributes(event) }];
}

function eventAttributes({ eventId, eventType, scope, attempt }: WorkEvent): Attributes {
  return {
    "messaging.message.id": eventId,
    "hooks.event.type": eventType,
    ...(scope !== undefined && { "hooks.scope": scope }),
    ...(attempt !== undefined && { "hooks.attempt": attempt }),
  };
}

/** A loop outlives the span that it was started in, and must not add to that trace for ever. */
const hasNoLiveParent = (): boolean => !trace.getActiveSpan()?.isRecording();

function startEventSpan(tracer: Tracer, work: EventWork): Span {
  const { type, events } = work;
  const span = tracer.startSpan(`${operationOf(work)} ${work.name}`, {
    kind: type === "enqueue" ? SpanKind.PRODUCER : SpanKind.CONSUMER,
    links: type === "work" ? events.flatMap(linkTo) : undefined,
    root: type === "work" && hasNoLiveParent(),
  });
  if (!span.isRecording()) return span;
  // Only now, since the SDK copies them even for a span that it drops. A sampler has the name to go by.
  span.setAttributes(messagingAttributes(work));
  const [first] = events;
  return span.setAttributes(
    first && events.length === 1
      ? eventAttributes(first)
      : { "messaging.batch.message_count": events.length },
  );
}

function startMirrorSpan(tracer: Tracer, { name, priority, scope, sourceId }: MirrorWork): Span {
  return tracer.startSpan(`mirror ${name}`, {
    attributes: {
      "hooks.name": name,
      "hooks.priority": priority,
      ...(scope !== undefined && { "hooks.scope": scope, "hooks.source.id": sourceId }),
    },
    root: hasNoLiveParent(),
  });
}

function startRequestSpan(tracer: Tracer, { name, method, origin }: RequestWork): Span {
  return tracer.startSpan(`${method} ${name}`, {
    kind: SpanKind.CLIENT,
    attributes: {
      "hooks.name": name,
      "http.request.method": method,
      "server.address": new URL(origin).hostname,
    },
  });
}

export function startSpan(tracer: Tracer, work: Work): Span {
  if (work.type === "mirror") return startMirrorSpan(tracer, work);
  if (work.type === "request") return startRequestSpan(tracer, work);
  return startEventSpan(tracer, work);
}

/** A request's tries and waits are told inside its span, and explain its length. */
export function addSpanEvent(fact: Fact): void {
  if (fact.type === "request") {
    trace
      .getActiveSpan()
      ?.addEvent("hooks.try", { "hooks.attempt": fact.attempt, ...answerAttributes(fact) });
  } else if (fact.type === "wait") {
    const attributes = { "hooks.reason": fact.reason, "hooks.duration": fact.durationMs / 1000 };
    trace.getActiveSpan()?.addEvent("hooks.wait", attributes);
  }
}

export function runInSpan<Result>(span: Span, work: Work, run: (trace?: string) => Result): Result {
  // One statement stores many deliveries, so it is no child of any one of their spans.
  if (work.type === "enqueue") return run(traceparentOf(span));
  return context.with(trace.setSpan(context.active(), span), run);
}

/** No exception is recorded, since that would export its message. */
export function endSpan(span: Span, error: ErrorSummary | undefined): void {
  if (error) {
    span.setAttribute("error.type", error.code ?? error.name);
    span.setStatus({ code: SpanStatusCode.ERROR });
  }
  span.end();
}
