import { platform } from "#platform";
import { parseJson } from "../encoding/json";
import { errorLabel, HooksError } from "../errors/hooks-error";
import { Audience } from "../observe/audience";
import type { WaitFact } from "../observe/facts";
import type { Observers } from "../observe/observer";
import type { OptionNames } from "../options/names";
import { assertOption, cleanCredential, wholeNumber } from "../options/values";
import type { HttpAnswer } from "../platform/platform";
import { type Clock, doubling, systemClock, unlessAborted, withJitter, withTimeLimit } from "../time/clock";
import { causeOf, held, refused, safeWord, unreachable, unreadable } from "./failures";
import { type Fetch, sendWithFetch } from "./fetch";
import type { RequestGate } from "./gate";
import { LONGEST_HOLD_MS, Pacer, type RateLimit, renewalMs } from "./pacer";
import { httpDate, retryAfterMs, statedBudget } from "./rate-headers";

/** An API token, or a function that gives the current one before each request. An unset one is refused. */
export type TokenSource = string | undefined | (() => string | undefined | Promise<string | undefined>);

/** The options that every provider's client takes. */
export interface ClientOptions {
  /** Where the API is. Default: the provider's own address. */
  baseUrl?: string;
  /** Replaces the HTTP client. Default: undici on Node, and the platform's `fetch` elsewhere. */
  fetch?: Fetch;
  /** The time allowed for one request, its body included. Default: 30,000. */
  timeoutMs?: number;
  /** Further tries after a network error, a 5xx or a 429. Default: 5. */
  maxRetries?: number;
  /** The longest that one request waits on the rate limit or `Retry-After` before `rate_limited`. Default: 120,000. */
  maxWaitMs?: number;
  /** The clock for waits. Pass a simulator's to skip them. Default: the system's. */
  clock?: Clock;
  /** Hears of each try and each wait, and can wrap requests in spans. Default: none. */
  observer?: Observers;
}

/** The names of {@link ClientOptions}, for `refuseUnknownOptions`. */
export const CLIENT_OPTIONS: OptionNames<ClientOptions> = {
  baseUrl: true,
  fetch: true,
  timeoutMs: true,
  maxRetries: true,
  maxWaitMs: true,
  clock: true,
  observer: true,
};

/** What is particular to one provider's API. */
export interface ApiDefinition extends ClientOptions {
  /** The provider's name, for messages, and in lower case for observers. */
  provider: string;
  /** Where the API is. */
  baseUrl: string;
  /** The bearer token. */
  token: TokenSource;
  /** Headers to send with every request. */
  headers?: Readonly<Record<string, string>>;
  /** Statuses to retry besides 408, 429 and 5xx. */
  retryStatuses?: readonly number[];
  /** Finds the provider's own code in an error body. It becomes `details.providerCode`. */
  errorCode(body: unknown): unknown;
  /** Finds the request's id in an error body, for an answer with no `X-Request-Id`. It becomes `details.requestId`. */
  requestId?(body: unknown): unknown;
}

/** Running totals that requests add to. */
export interface Meter {
  /** Requests sent, retries included. */
  requests: number;
  /** Time spent waiting on the provider's rate limit. */
  rateLimitWaitMs: number;
}

/** A request that is safe to repeat: it only reads, is idempotent by nature, or has an `idempotencyKey`. */
export interface ApiRequest {
  /** Path segments below the base URL. Each is encoded. */
  path: readonly string[];
  /** Query parameters. `undefined` ones are left out. */
  query?: Readonly<Record<string, string | number | undefined>>;
  /** Sent as JSON. */
  body?: unknown;
  /** Default: POST with a `body`, and GET without. */
  method?: "GET" | "POST";
  /** Sent as `Idempotency-Key` with every try. */
  idempotencyKey?: string;
  /** Stops the request and its waits; the call then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Counts this request's cost. */
  meter?: Meter | undefined;
  /** Decides when it may be sent. */
  gate?: RequestGate | undefined;
}

/** A successful answer. */
export interface ApiAnswer {
  /** The parsed JSON. */
  body: unknown;
  /** The provider's time when the request was sent, at the latest: `Date` less the request's duration. */
  startedAtMs: number | undefined;
  /** The answer's `X-Request-Id`. */
  requestId: string | undefined;
}

/** A provider's API behind time-outs, retries and pacing. */
export interface Api {
  /** The base URL, with no trailing slash. */
  readonly baseUrl: string;
  /** The current token, checked and trimmed. */
  token(): Promise<string>;
  /** The limit that the provider's headers last stated, if any has. */
  rateLimit(): RateLimit | undefined;
  /** Rejects with `api_error`, `api_unreachable`, `api_unreadable` or `rate_limited`. */
  request(request: ApiRequest): Promise<ApiAnswer>;
}

const ERROR_CODE = /^[a-z_]{1,64}$/;
const REQUEST_ID = /^[\w-]{1,64}$/;

function cleanBaseUrl(baseUrl: string): string {
  const url = URL.canParse(baseUrl) ? new URL(baseUrl) : undefined;
  assertOption(
    url && /^https?:$/.test(url.protocol) && !(url.username || url.password || url.search || url.hash),
    "`baseUrl` must be an http or https URL with no credentials, query or fragment.",
  );
  return url.href.replace(/\/+$/, "");
}

function encodeSegment(segment: string): string {
  // URL parsers resolve dot segments even when they are encoded.
  assertOption(
    typeof segment === "string" && !/^\.{0,2}$|\p{Surrogate}/u.test(segment),
    "An id must be well-formed text, and neither empty nor only dots.",
  );
  return encodeURIComponent(segment);
}

function methodOf({ method, body }: ApiRequest): "GET" | "POST" {
  return method ?? (body === undefined ? "GET" : "POST");
}

/** Builds the HTTP layer of a provider's client. It does no I/O until the first request. */
export function createApi(definition: ApiDefinition): Api {
  const { provider, token: source, clock = systemClock, retryStatuses = [] } = definition;
  const baseUrl = cleanBaseUrl(definition.baseUrl);
  const { origin } = new URL(baseUrl);
  const timeoutMs = wholeNumber("timeoutMs", definition.timeoutMs ?? 30_000);
  const maxRetries = wholeNumber("maxRetries", definition.maxRetries ?? 5, 0);
  const maxWaitMs = wholeNumber("maxWaitMs", definition.maxWaitMs ?? 120_000, 0);
  const send = definition.fetch ? sendWithFetch(definition.fetch) : platform.send;
  const pacer = new Pacer();
  const name = provider.toLowerCase();
  const audience = Audience.of(definition.observer, name);

  function cleanToken(value: unknown): string {
    const token = cleanCredential(`The ${provider} API token`, value, "invalid_token");
    if (/^[!-~]+$/.test(token)) return token;
    const message = `The ${provider} API token has a space or a character that no token has. Pass the token alone.`;
    throw new HooksError("invalid_token", message);
  }
  if (typeof source !== "function") cleanToken(source);

  async function token(signal?: AbortSignal): Promise<string> {
    if (typeof source !== "function") return cleanToken(source);
    const value = await withTimeLimit(timeoutMs, signal, (limit) => unlessAborted(source(), limit)).catch(
      (error) => {
        signal?.throwIfAborted();
        const message = `The ${provider} token function threw or timed out (${errorLabel(error)}). Check where it reads from.`;
        throw new HooksError("invalid_token", message);
      },
    );
    return cleanToken(value);
  }

  async function exchange(url: URL, bearer: string, request: ApiRequest): Promise<HttpAnswer | HooksError> {
    const body = request.body === undefined ? undefined : JSON.stringify(request.body);
    const headers = {
      ...definition.headers,
      accept: "application/json",
      authorization: `Bearer ${bearer}`,
      ...(body && { "content-type": "application/json" }),
      ...(request.idempotencyKey && { "idempotency-key": request.idempotencyKey }),
    };
    const method = methodOf(request);
    return withTimeLimit(timeoutMs, request.signal, async (signal) => {
      try {
        // undici does not heed the signal until it has a connection, which a silent proxy never gives.
        return await unlessAborted(send(url, { method, headers, body, signal }), signal);
      } catch (error) {
        if (error instanceof HooksError && error.code === "invalid_option") return error;
        const cause = signal.aborted ? `no answer in ${timeoutMs} ms` : causeOf(error);
        const proxyVariable = definition.fetch ? undefined : platform.proxyVariable?.(url);
        return unreachable(provider, cause, proxyVariable, signal.aborted);
      }
    });
  }

  function waitFor(reason: WaitFact["reason"], wait: () => Promise<void>): Promise<void> {
    if (audience === undefined) return wait();
    const startedAt = clock.now();
    return wait().finally(() => {
      const durationMs = clock.now() - startedAt;
      if (durationMs > 0) audience.tell({ type: "wait", name, reason, durationMs });
    });
  }

  async function tryUntilAnswered(request: ApiRequest): Promise<ApiAnswer> {
    const { signal, meter, gate } = request;
    const url = new URL(`${baseUrl}/${request.path.map(encodeSegment).join("/")}`);
    for (const [name, value] of Object.entries(request.query ?? {})) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    let waitedMs = 0;
    for (let tries = 1; ; tries++) {
      const bearer = await token(signal);
      for (;;) {
        signal?.throwIfAborted();
        if (gate) await waitFor("queued", () => gate.admit(signal));
        const waitMs = pacer.reserve(clock.now());
        if (waitMs === 0) break;
        if (gate) {
          // Another caller of this client was told to wait.
          gate.hold(waitMs);
          gate.release();
          continue;
        }
        if (waitedMs + waitMs > maxWaitMs)
          throw held(provider, { status: pacer.statusOfWait(clock.now()) }, clock.now() + waitMs);
        waitedMs += waitMs;
        if (meter) meter.rateLimitWaitMs += waitMs;
        await waitFor("rate_limit", () => clock.sleep(waitMs, signal));
      }
      if (meter) meter.requests++;
      const sentAt = clock.now();
      const answer = await exchange(url, bearer, request);
      const now = clock.now();
      const stated = answer instanceof HooksError ? undefined : statedBudget(answer, now);
      pacer.settle(stated, now);
      gate?.release(stated);
      signal?.throwIfAborted();
      audience?.tell({
        type: "request",
        name,
        method: methodOf(request),
        attempt: tries,
        status: answer instanceof HooksError ? undefined : answer.status,
        durationMs: Math.max(0, now - sentAt),
      });

      const backoffMs = withJitter(doubling(tries, 250, 8000));
      let failure: HooksError;
      if (answer instanceof HooksError) {
        if (answer.code === "invalid_option") throw answer;
        failure = answer;
      } else if (answer.status >= 200 && answer.status < 300) {
        const body = answer.body && parseJson(answer.body);
        const requestId = safeWord(answer.header("x-request-id"), REQUEST_ID, bearer);
        const date = httpDate(answer.header("date"));
        if (body !== undefined)
          return { body, requestId, startedAtMs: date && date - Math.max(0, now - sentAt) };
        failure = unreadable(provider, answer, requestId);
      } else {
        const { status } = answer;
        const body = answer.body && parseJson(answer.body);
        const requestId = safeWord(
          answer.header("x-request-id") ?? definition.requestId?.(body),
          REQUEST_ID,
          bearer,
        );
        const providerCode = safeWord(definition.errorCode(body), ERROR_CODE, bearer);
        const refusal = { status, providerCode, requestId };
        failure = refused(provider, refusal);
        if (status < 500 && status !== 408 && status !== 429 && !retryStatuses.includes(status))
          throw failure;

        // A 429 is about the stated budget, unless that has requests left.
        const isSpent = status === 429 && stated !== undefined && !stated.remaining;
        const askedMs = retryAfterMs(answer, now) ?? (isSpent ? renewalMs(stated) : undefined);
        if (askedMs !== undefined) pacer.renewBy(now + askedMs);
        if (status === 429 || (askedMs ?? 0) > backoffMs) {
          // A provider that asks for no wait is still given the backoff.
          const holdMs = Math.min(Math.max(askedMs ?? 0, backoffMs), LONGEST_HOLD_MS);
          const retryAt = now + holdMs;
          pacer.holdUntil(retryAt, status);
          gate?.hold(holdMs);
          if (waitedMs + holdMs > maxWaitMs) throw held(provider, refusal, retryAt);
          if (tries > maxRetries)
            throw status === 429 ? held(provider, refusal, retryAt) : refused(provider, refusal, retryAt);
          continue;
        }
      }
      if (tries > maxRetries) throw failure;
      await waitFor("backoff", () => clock.sleep(backoffMs, signal));
    }
  }

  function request(request: ApiRequest): Promise<ApiAnswer> {
    if (audience === undefined) return tryUntilAnswered(request);
    const work = { type: "request" as const, name, method: methodOf(request), origin };
    return audience.wrapAbortable(work, request.signal, () => tryUntilAnswered(request));
  }

  return { baseUrl, token, rateLimit: () => pacer.stated, request };
}
