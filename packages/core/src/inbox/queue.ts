import type { EndpointSettings } from "../receive/endpoint";
import { decodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { WebhookEvent, Webhooks } from "../verify/webhooks";
import type { DeletionRequest } from "./purge";
import type { Retries } from "./retries";

/** What the parts of one inbox share. */
export interface Queue<Event extends WebhookEvent, Tx> extends EndpointSettings {
  /** The queue's name in the store. */
  id: string;
  store: WrappedStore<Tx>;
  webhooks: Webhooks<Event>;
  retries: Retries;
  /** Those whose handlers are running in this process. */
  deletionRequests: Set<DeletionRequest>;
  /** A handler has lost writes by treating a batch as one event. */
  isBatchingUnsafe: boolean;
}

export function identify(key: string): { eventId: string; scope: string | undefined } {
  const [, scope, eventId] = decodeKey(key);
  return { eventId: eventId as string, scope: scope || undefined };
}
