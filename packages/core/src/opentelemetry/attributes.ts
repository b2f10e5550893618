import type { Attributes } from "@opentelemetry/api";
import type { ErrorSummary } from "../errors/redact";
import type { RequestFact } from "../observe/facts";
import type { EventWork } from "../observe/observer";

export const SCOPE = "@hooks/core";

export const operationOf = ({ type }: Pick<EventWork, "type">): "send" | "process" =>
  type === "enqueue" ? "send" : "process";

export function messagingAttributes(work: Pick<EventWork, "type" | "name">): Attributes {
  const operation = operationOf(work);
  return {
    "messaging.destination.name": work.name,
    "messaging.operation.name": operation,
    "messaging.operation.type": operation,
    "messaging.system": "hooks",
  };
}

export function answerAttributes({ status }: RequestFact): Attributes {
  if (status === undefined) return { "error.type": "api_unreachable" };
  return { "http.response.status_code": status, ...(status >= 300 && { "error.type": String(status) }) };
}

/** For a metric's label. Our codes are a closed list, but other errors can have any name and code. */
export function boundedErrorType({ name, code }: ErrorSummary): string {
  return name === "HooksError" && code !== undefined ? code : "_OTHER";
}
