import { HooksError } from "../errors/hooks-error";
import type { Report } from "../errors/report";
import type { WebhookEvent } from "../verify/webhooks";

export function reportIfUnrecognized(report: Report, event: WebhookEvent, scope: string | undefined): void {
  if (event.type !== "unrecognized") return;
  const message =
    'A signed event has a new type or a shape that this release cannot read. The handler gets it as "unrecognized". ' +
    "Upgrade the provider's package.";
  report(new HooksError("event_unrecognized", message), { kind: "unrecognized", eventId: event.id, scope });
}
