import { isObject, parseJson } from "../encoding/json";
import { errorLabel, HooksError } from "../errors/hooks-error";
import { refuseUnknownOptions } from "../options/names";
import { assertOption } from "../options/values";
import type { RetryPolicy } from "../retry-policy";
import { exactBody, type RawBody, refuseCompressed } from "./body";
import { type HeaderSource, readHeader } from "./headers";
import { type SecretSource, secretReader } from "./secrets";
import { customVerifier, hmacVerifier, type SignatureCheck, type SignatureScheme } from "./signature";

/** What every event has. */
export interface WebhookEvent {
  /** The signed id, which stays the same across retries. */
  id: string;
  /** The field that the event unions narrow on. */
  type: string;
}

/** A correctly signed event whose type is new, or whose shape cannot be read. */
export interface UnrecognizedEvent {
  /** Always `"unrecognized"`. The provider's own type is in `payload`. */
  type: "unrecognized";
  /** The signed id. */
  id: string;
  /** The whole body, parsed. */
  payload: Record<string, unknown>;
}

/** One request from a provider. */
export interface Delivery {
  /** The body exactly as it arrived. */
  body: RawBody;
  /** The request's headers. */
  headers: HeaderSource;
  /** The tenant, passed on to the secret function. */
  scope?: string | undefined;
}

/** A provider's verifier, with what a receiver or inbox needs to know about that provider. */
export interface Webhooks<Event extends WebhookEvent> {
  /** The provider's name, and the default name of an endpoint. */
  readonly name: string;
  /** Gives an endpoint its deadline and its shortest allowed retention. */
  readonly retryPolicy: RetryPolicy;
  /** Resolves to the event, or rejects with a `HooksError` whose `status` is the answer to give. */
  verify(delivery: Delivery): Promise<Event>;
  /** Reads a body that was verified earlier and stored under `id`. It checks no signature. */
  readStored(body: string | Uint8Array, id: string): Event;
  /** Whether an unhandled event must outlive a purge of its subject. */
  survivesPurge(event: Event): boolean;
  /** The names of the fields, at any depth, by which a purge finds a subject's events. */
  readonly subjectFields: readonly string[];
  /** The name of the field that says when an event happened. */
  readonly timeField: string;
}

/** The options that every provider's verifier takes. */
export interface WebhooksOptions {
  /** The signing secret: a string, a list, or a function that gives either. */
  secret: SecretSource;
  /** The clock that a signed time is checked against. Default: `Date.now`. */
  now?: () => number;
}

/** What is particular to one provider's webhooks. */
export interface WebhooksDefinition<Event extends WebhookEvent> extends WebhooksOptions {
  /** A short lower-case name. It is part of stored keys, so never change it. */
  name: string;
  /** How the provider retries. */
  retryPolicy: RetryPolicy;
  /** How it signs. */
  signature: SignatureScheme | SignatureCheck;
  /** Types a signed payload, or gives `undefined` to leave it unrecognized. */
  recognize(payload: Record<string, unknown>, id: string): Event | undefined;
  /** Finds the event's id, which the signature must cover. Default: the payload's `id`. */
  eventId?(payload: Record<string, unknown>, header: (name: string) => string | undefined): unknown;
  /** For a provider that opens a subscription by sending a token. */
  handshake?: {
    /** Gives the token if the payload is a handshake. */
    token(payload: Record<string, unknown>): string | undefined;
    /** The user's callback. Without one a handshake is refused. */
    accept?: ((token: string, scope: string | undefined) => unknown) | undefined;
  };
  /** Marks the events that nothing could recover, so that a purge leaves them until they are handled. */
  survivesPurge?(event: Event | UnrecognizedEvent): boolean;
  /** The names of the fields, at any depth, by which a purge finds a subject's events, its own first. Default: `["subject"]`. */
  subjectFields?: readonly string[];
  /** The name of the field that says when an event happened, in ISO 8601. Default: `createdAt`. */
  timeField?: string;
}

/** An unsigned body is parsed only to spot a handshake, and only up to this size. */
const MAX_HANDSHAKE_LENGTH = 2048;

function noUsableId(cause: string): HooksError {
  const message = `The body is correctly signed but ${cause}, so it cannot be deduplicated. Check what sent it.`;
  return new HooksError("event_id_missing", message, { status: 400 });
}

/** Builds a provider's verifier. The "add a provider" guide has a whole example. */
export function defineWebhooks<Event extends WebhookEvent>(
  definition: WebhooksDefinition<Event>,
): Webhooks<Event | UnrecognizedEvent> {
  refuseUnknownOptions("defineWebhooks", definition, {
    name: true,
    secret: true,
    now: true,
    retryPolicy: true,
    signature: true,
    recognize: true,
    eventId: true,
    handshake: true,
    survivesPurge: true,
    subjectFields: true,
    timeField: true,
  });
  const { name, signature, handshake, eventId, recognize, now = () => Date.now() } = definition;
  const secrets = secretReader(name, definition.secret);
  const check = typeof signature === "function" ? customVerifier(signature) : hmacVerifier(signature, now);

  const toEvent = (payload: Record<string, unknown>, id: string): Event | UnrecognizedEvent =>
    recognize(payload, id) ?? { type: "unrecognized", id, payload };

  function readSigned(body: string | Uint8Array, headers: HeaderSource): Event | UnrecognizedEvent {
    const payload = parseJson(body);
    if (!isObject(payload)) throw noUsableId("is not a JSON object");
    const id = eventId ? eventId(payload, (header) => readHeader(headers, header)) : payload.id;
    if (typeof id === "string" && id.trim() !== "") return toEvent(payload, id);
    if (Number.isSafeInteger(id)) return toEvent(payload, String(id));
    throw noUsableId("has no usable `id`");
  }

  async function asHandshake(body: string | Uint8Array, scope?: string): Promise<HooksError | undefined> {
    if (handshake === undefined || body.length > MAX_HANDSHAKE_LENGTH) return;
    const payload = parseJson(body);
    const token = isObject(payload) ? handshake.token(payload) : undefined;
    if (token === undefined) return;
    const answer = (status: number, outcome: string): HooksError =>
      new HooksError("handshake", `This is ${name}'s subscription handshake, not an event. ${outcome}`, {
        status,
      });
    if (handshake.accept === undefined) return answer(401, "Pass `onHandshake` to receive its token.");
    try {
      await handshake.accept(token, scope);
    } catch (error) {
      return answer(500, `\`onHandshake\` threw (${errorLabel(error)}); mend it and send the token again.`);
    }
    return answer(200, "`onHandshake` has its token.");
  }

  return {
    name,
    retryPolicy: definition.retryPolicy,
    survivesPurge: definition.survivesPurge ?? (() => false),
    subjectFields: definition.subjectFields ?? ["subject"],
    timeField: definition.timeField ?? "createdAt",
    readStored: (body, id) => toEvent(parseJson(body) as Record<string, unknown>, id),
    async verify(delivery) {
      const headers = delivery?.headers;
      assertOption(typeof headers === "object" && headers !== null, "`verify` takes `{ body, headers }`.");
      refuseCompressed(readHeader(headers, "content-encoding"));
      const body = exactBody(delivery.body);
      try {
        const checking = check(
          body,
          headers,
          Array.isArray(secrets) ? secrets : await secrets(delivery.scope),
        );
        if (checking) await checking;
        return readSigned(body, headers);
      } catch (error) {
        throw (await asHandshake(body, delivery.scope)) ?? error;
      }
    },
  };
}
