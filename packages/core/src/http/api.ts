import { platform } from "#platform";
import { parseJson } from "../encoding/json";
import { errorLabel, HooksError } from "../errors/hooks-error";
import type { OptionNames } from "../options/names";
import { assertOption, cleanCredential, wholeNumber } from "../options/values";
import type { HttpAnswer } from "../platform/platform";
import { type Clock, doubling, systemClock, unlessAborted, withJitter, withTimeLimit } from "../time/clock";
import { type Fetch, sendWithFetch } from "./fetch";
import { LONGEST_HOLD_MS, Pacer, retryAfterMs } from "./pacer";

/** An API token, or a function that gives the current one before each request. An unset one is refused. */
export type TokenSource = string | undefined | (() => string | undefined | Promise<string | undefined>);

/** The options that every provider's client takes. */
export interface ClientOptions {
  /** Where the API is. Saved positions belong to it. Default: the provider's own address. */
  baseUrl?: string;
  /** Replaces the HTTP client, which is undici on Node and the platform's `fetch` elsewhere. */
  fetch?: Fetch;
  /** The time allowed for one request, its body included. Default: 30 seconds. */
  timeoutMs?: number;
  /** Further tries after a network error, a 5xx or a 429. Default: 5. */
  maxRetries?: number;
  /** The longest that one request waits on the rate limit before `rate_limited`. Default: two minutes. */
  maxWaitMs?: number;
  /** The clock for waits. Pass a simulator's to skip them. */
  clock?: Clock;
}

/** The names of {@link ClientOptions}, for `refuseUnknownOptions`. */
export const CLIENT_OPTIONS: OptionNames<ClientOptions> = {
  baseUrl: true,
  fetch: true,
  timeoutMs: true,
  maxRetries: true,
  maxWaitMs: true,
  clock: true,
};

/** What is particular to one provider's API. */
export interface ApiDefinition extends ClientOptions {
  /** The provider's name, for messages. */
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
}

/** Running totals that requests add to. */
export interface Meter {
  /** Requests sent, retries included. */
  requests: number;
  /** Time spent waiting on the provider's rate limit. */
  rateLimitWaitMs: number;
}

/** A request that only reads, and so is safe to retry. */
export interface ApiRequest {
  /** Path segments below the base URL. Each is encoded. */
  path: readonly string[];
  /** Query parameters. `undefined` ones are left out. */
  query?: Readonly<Record<string, string | number | undefined>>;
  /** Sent as JSON with POST. Without it the method is GET. */
  body?: unknown;
  /** Stops the request and its waits; the call then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Counts this request's cost. */
  meter?: Meter | undefined;
}

/** A successful answer. */
export interface ApiAnswer {
  /** The parsed JSON. */
  body: unknown;
  /** The provider's time when the request was sent, at the latest: `Date` less the request's duration. */
  startedAtMs: number | undefined;
}

/** A provider's API behind time-outs, retries and pacing. */
export interface Api {
  /** The base URL, with no trailing slash. */
  readonly baseUrl: string;
  /** The current token, checked and trimmed. */
  token(): Promise<string>;
  /** Rejects with `api_error`, `api_unreachable`, `api_unreadable` or `rate_limited`. */
  request(request: ApiRequest): Promise<ApiAnswer>;
}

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

function adviceFor(status: number): string {
  if (status < 400)
    return "Redirects are not followed, so that the token stays at its origin. Check `baseUrl`.";
  if (status === 401) return "Check that the token is right and has not been revoked.";
  if (status === 403) return "Check what the token is allowed to read.";
  if (status === 404) return "Check the id, `baseUrl` and the token's environment.";
  return status < 500 ? "Check the ids, and that `baseUrl` ends in the API's path." : "Try again later.";
}

/** Builds the HTTP layer of a provider's client. It does no I/O until the first request. */
export function createApi(definition: ApiDefinition): Api {
  const { provider, token: source, clock = systemClock, retryStatuses = [] } = definition;
  const baseUrl = cleanBaseUrl(definition.baseUrl);
  const timeoutMs = wholeNumber("timeoutMs", definition.timeoutMs ?? 30_000);
  const maxRetries = wholeNumber("maxRetries", definition.maxRetries ?? 5, 0);
  const maxWaitMs = wholeNumber("maxWaitMs", definition.maxWaitMs ?? 120_000, 0);
  const send = definition.fetch ? sendWithFetch(definition.fetch) : platform.send;
  const pacer = new Pacer();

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

  function rateLimited(waitMs: number): HooksError {
    const retryAt = new Date(clock.now() + waitMs);
    const message = `${provider} is rate limiting this token. Try again at ${retryAt.toISOString()}.`;
    return new HooksError("rate_limited", message, { status: 429, retryAt });
  }

  function refused(answer: HttpAnswer, bearer: string): HooksError {
    // The provider's message may quote the request, so only a code-like word is kept.
    const code = definition.errorCode(parseJson(answer.body));
    const safe = typeof code === "string" && /^[a-z_]{1,64}$/.test(code) && !code.includes(bearer);
    const { status } = answer;
    return new HooksError(
      "api_error",
      `${provider} answered ${status}${safe ? ` ${code}` : ""}. ${adviceFor(status)}`,
      {
        status,
        details: { providerCode: safe ? code : undefined },
      },
    );
  }

  async function exchange(url: URL, bearer: string, request: ApiRequest): Promise<HttpAnswer | HooksError> {
    const body = request.body === undefined ? undefined : JSON.stringify(request.body);
    const headers = {
      ...definition.headers,
      accept: "application/json",
      authorization: `Bearer ${bearer}`,
      ...(body && { "content-type": "application/json" }),
    };
    return withTimeLimit(timeoutMs, request.signal, async (signal) => {
      try {
        return await send(url, { method: body ? "POST" : "GET", headers, body, signal });
      } catch (error) {
        const cause = signal.aborted
          ? `no answer in ${timeoutMs} ms`
          : errorLabel(Object(error).cause ?? error);
        const message = `Could not reach ${provider} (${cause}). Check the network and \`baseUrl\`.`;
        return new HooksError("api_unreachable", message);
      }
    });
  }

  async function request(request: ApiRequest): Promise<ApiAnswer> {
    const { signal, meter } = request;
    const url = new URL(`${baseUrl}/${request.path.map(encodeSegment).join("/")}`);
    for (const [name, value] of Object.entries(request.query ?? {})) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    let waitedMs = 0;
    for (let tries = 1; ; tries++) {
      const bearer = await token(signal);
      for (;;) {
        signal?.throwIfAborted();
        const waitMs = pacer.reserve(clock.now());
        if (waitMs === 0) break;
        if (waitedMs + waitMs > maxWaitMs) throw rateLimited(waitMs);
        waitedMs += waitMs;
        if (meter) meter.rateLimitWaitMs += waitMs;
        await clock.sleep(waitMs, signal);
      }
      if (meter) meter.requests++;
      const sentAt = clock.now();
      const answer = await exchange(url, bearer, request);
      const now = clock.now();
      pacer.settle(answer instanceof HooksError ? undefined : answer, now);
      signal?.throwIfAborted();

      const backoffMs = withJitter(doubling(tries, 250, 8000));
      let failure: HooksError;
      if (answer instanceof HooksError) {
        failure = answer;
      } else if (answer.status >= 200 && answer.status < 300) {
        const body = parseJson(answer.body);
        const date = Date.parse(answer.header("date") ?? "");
        if (body !== undefined)
          return { body, startedAtMs: date ? date - Math.max(0, now - sentAt) : undefined };
        const message = `${provider} answered ${answer.status} with a body that is not JSON. Check \`baseUrl\` and any proxy.`;
        failure = new HooksError("api_unreadable", message);
      } else {
        const { status } = answer;
        failure = refused(answer, bearer);
        if (status < 500 && status !== 408 && status !== 429 && !retryStatuses.includes(status))
          throw failure;
        const holdMs = retryAfterMs(answer, now) ?? (status === 429 ? backoffMs : undefined);
        if (holdMs !== undefined) {
          pacer.holdUntil(now + Math.min(holdMs, LONGEST_HOLD_MS));
          if (waitedMs + holdMs > maxWaitMs) throw rateLimited(holdMs);
          if (tries > maxRetries) throw status === 429 ? rateLimited(holdMs) : failure;
          continue;
        }
      }
      if (tries > maxRetries) throw failure;
      await clock.sleep(backoffMs, signal);
    }
  }

  return { baseUrl, token, request };
}
