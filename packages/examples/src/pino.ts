import { type Observer, type OnError, redactError } from "@hooks/core";
import type { Logger } from "pino";

/** Spread it into the options of an endpoint or a mirror. */
export function logTo(log: Logger): { onError: OnError; observer: Observer } {
  return {
    // Not `{ err }`: pino would write the error's message and properties, which may quote a patient's data.
    onError: (error, context) => log.error({ ...context, error: redactError(error) }, "hooks error"),
    observer: {
      onFact(fact) {
        if (fact.type !== "error") log.info(fact, `hooks ${fact.type}`);
      },
    },
  };
}
