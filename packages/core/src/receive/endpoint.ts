import { toBytes } from "../encoding/json";
import { errorLabel, HooksError, type HooksErrorCode } from "../errors/hooks-error";
import { type ErrorContext, type OnError, type Report, reporter } from "../errors/report";
import {
  type AttemptContext,
  CLAIM_OPTIONS,
  type ClaimLimits,
  type ClaimOptions,
  claimLimits,
} from "../idempotency/attempt";
import { Audience } from "../observe/audience";
import type { Observers } from "../observe/observer";
import type { OptionNames } from "../options/names";
import { assertOption, nonBlank, wholeNumber } from "../options/values";
import { encodeKey } from "../store/keys";
import { exactBody, refuseCompressed } from "../verify/body";
import { readHeader } from "../verify/headers";
import type { WebhookEvent, Webhooks } from "../verify/webhooks";
import { Admission } from "./admission";
import { type Answer, bodyTooLarge, type Incoming, readRequestBody } from "./incoming";
import { readScope, type ScopeFunction } from "./scope";
import { Upload } from "./upload";

/** What a handler gets besides the event. */
export interface HandlerContext<Tx> extends AttemptContext<Tx> {
  /** The tenant, where the endpoint has a `scope` function. */
  readonly scope: string | undefined;
  /** When this delivery was verified. */
  readonly receivedAt: Date;
}

/** The options that a receiver and an inbox share. */
export interface EndpointOptions<Event extends WebhookEvent> extends ClaimOptions {
  /** The provider's verifier. */
  webhooks: Webhooks<Event>;
  /** Endpoints that share a name share claims. At most 100 characters. Default: the provider's name. */
  name?: string;
  /** Serves many tenants from one endpoint. */
  scope?: ScopeFunction;
  /** Hears of refusals, unrecognized events, failures and dead letters. */
  onError?: OnError;
  /** Hears what happens to each delivery, and can wrap handlers in spans. */
  observer?: Observers;
  /** Larger bodies get 413. Default: 1 MiB. */
  maxBodyBytes?: number;
  /** The most verified deliveries to hold at once; further ones get 503. No tenant gets them all. Default: 2,048. */
  maxInFlight?: number;
  /** When to answer 503 and carry on. Default: four fifths of the provider's time-out. */
  deadlineMs?: number;
  /** On serverless, the platform's function for keeping work alive after the answer. */
  waitUntil?: (work: Promise<unknown>) => void;
}

export const ENDPOINT_OPTIONS: OptionNames<EndpointOptions<WebhookEvent>> = {
  ...CLAIM_OPTIONS,
  webhooks: true,
  name: true,
  scope: true,
  onError: true,
  observer: true,
  maxBodyBytes: true,
  maxInFlight: true,
  deadlineMs: true,
  waitUntil: true,
};

/** A webhook endpoint. Mount `fetch`, or pass the endpoint to an adapter. */
export interface Endpoint {
  /** Answers a request. It is bound, and never rejects. */
  fetch: (request: Request) => Promise<Response>;
  /** The same with no `Request` or `Response`, for writing an adapter. */
  handle: (incoming: Incoming) => Promise<Answer>;
  /** Answers 503 from now on, and resolves when the work in flight has ended. */
  close(): Promise<void>;
}

export interface Verified<Event> {
  event: Event;
  key: string;
  scope: string | undefined;
  body: Uint8Array;
}

export interface EndpointSettings {
  name: string;
  limits: ClaimLimits;
  report: Report;
  audience: Audience | undefined;
}

/** What has been learnt of a delivery so far. */
type Known = Pick<ErrorContext, "eventId" | "scope">;

interface Reply {
  answer(answer: Answer): void;
  refuse(error: unknown): void;
}

export const ACCEPTED: Answer = Object.freeze({ status: 200, headers: Object.freeze({}), body: "" });

export function failureAnswer(status: number, code: string): Answer {
  const headers = { "content-type": "application/json", ...(status === 405 && { allow: "POST" }) };
  return { status, headers, body: JSON.stringify({ error: code }) };
}

function unavailable(code: HooksErrorCode, cause: string): HooksError {
  return new HooksError(code, `${cause} The answer was 503, so the provider will try again.`, {
    status: 503,
  });
}

/** Anything but a failure that the provider retries becomes 500: a 404 or 410 can end its retries. */
function retriedStatus(status = 500): number {
  return status >= 400 && status < 600 && status !== 404 && status !== 410 ? status : 500;
}

export function endpointSettings<Event extends WebhookEvent>(
  options: EndpointOptions<Event>,
): EndpointSettings {
  const webhooks = options.webhooks;
  assertOption(
    typeof webhooks?.verify === "function",
    "`webhooks` must be the result of a provider's webhooks function.",
  );
  const name = nonBlank("name", options.name ?? webhooks.name);
  assertOption(name.length <= 100, "`name` must be at most 100 characters.");
  const audience = Audience.of(options.observer, name);
  return {
    name,
    audience,
    limits: claimLimits(options, webhooks.retryPolicy.windowMs),
    report: reporter(name, options.onError, audience),
  };
}

/** The one pipeline: read, verify, admit, then `accept`, with an answer before the provider's deadline. */
export function createEndpoint<Event extends WebhookEvent>(
  options: EndpointOptions<Event>,
  { name, report, audience }: EndpointSettings,
  accept: (delivery: Verified<Event>) => Promise<Answer>,
  afterAnswer?: () => Promise<unknown> | undefined,
): Endpoint {
  const { webhooks, waitUntil } = options;
  const { timeoutMs } = webhooks.retryPolicy;
  const deadlineMs = wholeNumber(
    "deadlineMs",
    options.deadlineMs ?? Math.floor(timeoutMs * 0.8),
    1,
    timeoutMs - 1,
  );
  const maxBodyBytes = wholeNumber("maxBodyBytes", options.maxBodyBytes ?? 1024 * 1024);
  const admission = new Admission(wholeNumber("maxInFlight", options.maxInFlight ?? 2048));
  assertOption(
    options.scope === undefined || typeof options.scope === "function",
    "`scope` must be a function.",
  );
  let closed: Promise<void> | undefined;
  let onIdle: (() => void) | undefined;

  function refuse(error: unknown, known: Known): Answer {
    const refusal =
      error instanceof HooksError
        ? error
        : new HooksError(
            "body_unreadable",
            `Reading the delivery threw (${errorLabel(error)}). Check the adapter.`,
          );
    if (refusal.code === "handshake" && refusal.status === 200) return ACCEPTED;
    report(refusal, { kind: refusal.code.startsWith("store_") ? "store" : "refused", ...known });
    return failureAnswer(retriedStatus(refusal.status), refusal.code);
  }

  function observed(answer: Answer, { eventId, scope }: Known): Answer {
    if (audience === undefined || answer === ACCEPTED) return answer;
    const { status, body } = answer;
    audience.tell({
      type: "refused",
      name,
      status,
      code: JSON.parse(body).error,
      eventId,
      scope: eventId && scope,
    });
    return answer;
  }

  function refuseIfClosing(): void {
    if (closed) throw unavailable("closing", "The endpoint is closing.");
  }

  function screen({ method, headers }: Incoming): void {
    if (method !== "POST") {
      throw new HooksError("method_not_allowed", "Deliveries come by POST, and this request did not.", {
        status: 405,
      });
    }
    refuseIfClosing();
    refuseCompressed(readHeader(headers, "content-encoding"));
    if (Number(readHeader(headers, "content-length")) > maxBodyBytes) throw bodyTooLarge(maxBodyBytes);
  }

  function tooLate({ eventId }: Known): HooksError {
    const cause =
      eventId === undefined
        ? `The delivery was not verified after ${deadlineMs} ms: its body, or a function of yours that verifying calls, was slow.`
        : `The delivery was not safe after ${deadlineMs} ms.`;
    return unavailable("deadline_reached", cause);
  }

  async function process(incoming: Incoming, upload: Upload, known: Known, reply: Reply): Promise<void> {
    let admittedBytes: number | undefined;
    try {
      screen(incoming);
      const body = toBytes(exactBody(await incoming.readBody(maxBodyBytes, upload)));
      upload.keep(body);
      const scope = options.scope && (await readScope(options.scope, incoming));
      known.scope = scope;
      const event = await webhooks.verify({ body, headers: incoming.headers, scope });
      upload.release();
      const key = encodeKey([name, scope ?? "", event.id]);
      known.eventId = event.id;
      refuseIfClosing();
      // Counted only once verified, so that strangers cannot use up the places.
      if (!admission.enter(scope, body.length)) {
        throw unavailable("overloaded", "Too many deliveries are waiting on the store or the handler.");
      }
      admittedBytes = body.length;
      reply.answer(await accept({ event, key, scope, body }));
      const following = afterAnswer?.();
      if (following) await following;
    } catch (error) {
      upload.release();
      reply.refuse(error);
    }
    if (admittedBytes === undefined) return;
    admission.leave(known.scope, admittedBytes);
    if (admission.isEmpty) onIdle?.();
  }

  function handle(incoming: Incoming): Promise<Answer> {
    return new Promise((resolve) => {
      const known: Known = { eventId: undefined, scope: undefined };
      const upload = new Upload(maxBodyBytes, deadlineMs);
      let lateness: HooksError | undefined;
      const deadline = setTimeout(() => {
        lateness = tooLate(known);
        upload.stop(lateness);
        resolve(observed(refuse(lateness, known), known));
      }, deadlineMs);
      const answer = (answer: Answer): void => {
        clearTimeout(deadline);
        if (lateness === undefined) resolve(observed(answer, known));
      };
      const work = process(incoming, upload, known, {
        answer,
        refuse(error) {
          if (lateness === undefined || error !== lateness) answer(refuse(error, known));
        },
      });
      if (waitUntil) void keepAlive(work);
    });
  }

  async function keepAlive(work: Promise<void>): Promise<void> {
    try {
      await waitUntil?.(work);
    } catch (error) {
      const message = `\`waitUntil\` failed (${errorLabel(error)}). Wrap a method, as in \`(work) => ctx.waitUntil(work)\`.`;
      report(new HooksError("invalid_option", message), { kind: "handler" });
    }
  }

  return {
    handle,
    fetch(request) {
      // Thrown, since a framework that passes something else would never read the answer.
      assertOption(
        typeof request?.headers?.get === "function",
        "`fetch` takes a web Request. In Express or node:http use `toNodeHandler(endpoint)`; in Hono pass `c.req.raw`.",
      );
      const { method, url, headers } = request;
      return handle({
        method,
        url,
        headers,
        readBody: (_maxBytes, collector) => readRequestBody(request, collector),
      }).then(
        (answer) => new Response(answer.body || null, { status: answer.status, headers: answer.headers }),
      );
    },
    close() {
      closed ??= new Promise((resolve) => {
        onIdle = resolve;
        if (admission.isEmpty) resolve();
      });
      return closed;
    },
  };
}
