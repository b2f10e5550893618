import { errorLabel, HooksError } from "../errors/hooks-error";
import type { HttpAnswer } from "../platform/platform";

/** A word from the provider, if it has the expected form. Anything else may quote the request. */
export function safeWord(word: unknown, form: RegExp, token: string): string | undefined {
  return typeof word === "string" && form.test(word) && !word.includes(token) ? word : undefined;
}

/** The sentence that ends a message, for the provider's support. */
export function requestNote(requestId: string | undefined): string {
  return requestId === undefined ? "" : ` The request's id is ${requestId}.`;
}

function adviceFor(status: number): string {
  if (status < 400)
    return "Redirects are not followed, so that the token stays at its origin. Check `baseUrl`.";
  if (status === 401) return "Check that the token is right and has not been revoked.";
  if (status === 403) return "Check what the token is allowed to read.";
  if (status === 404) return "Check the id, `baseUrl` and the token's environment.";
  if (status === 407) return "A proxy asks for credentials. Check those in its address.";
  if (status === 409) return "The request conflicts with an earlier one, or with the state of what it names.";
  if (status === 410) return "What the request names has ended.";
  return status < 500 ? "Check the ids, and that `baseUrl` ends in the API's path." : "Try again later.";
}

/** What an answer that is not a success said. */
export interface Refusal {
  status: number;
  providerCode?: string | undefined;
  requestId?: string | undefined;
}

function answered(provider: string, { status, providerCode }: Refusal): string {
  return `${provider} answered ${providerCode ? `${status} ${providerCode}` : status}`;
}

export function refused(provider: string, refusal: Refusal, retryAtMs?: number): HooksError {
  const { status, ...details } = refusal;
  const message = `${answered(provider, refusal)}. ${adviceFor(status)}${requestNote(details.requestId)}`;
  const retry = retryAtMs === undefined ? {} : { retryAt: new Date(retryAtMs) };
  return new HooksError("api_error", message, { status, details, ...retry });
}

/** Every hold has one code, since callers treat them alike. The status and the message tell its cause. */
export function held(provider: string, refusal: Refusal, retryAtMs: number): HooksError {
  const { status, ...details } = refusal;
  const retryAt = new Date(retryAtMs);
  const cause =
    status === 429
      ? `${provider} is rate limiting this token`
      : `${answered(provider, refusal)} and asked for a wait`;
  const message = `${cause}. Try again at ${retryAt.toISOString()}.`;
  return new HooksError("rate_limited", message, { status, retryAt, details });
}

export function unreadable(provider: string, answer: HttpAnswer, requestId: string | undefined): HooksError {
  const fault = answer.body ? "is not JSON" : "cannot be decoded as its Content-Encoding says";
  const message = `${provider} answered ${answer.status} with a body that ${fault}. Check \`baseUrl\` and any proxy.`;
  return new HooksError("api_unreadable", message + requestNote(requestId), { details: { requestId } });
}

/** Names why a request got no answer. `fetch` wraps the real cause, and undici gives a proxy's status only in words. */
export function causeOf(error: unknown): string {
  const cause = Object(error).cause ?? error;
  const status = /^Proxy response \((\d{3})\)/.exec(Object(cause).message)?.[1];
  return status ? `the proxy answered ${status}` : errorLabel(cause);
}

export function unreachable(
  provider: string,
  cause: string,
  proxyVariable: string | undefined,
  timedOut: boolean,
): HooksError {
  const suspects = proxyVariable ? `the proxy in ${proxyVariable}, NO_PROXY` : "the network";
  const message = `Could not reach ${provider} (${cause}). Check ${suspects} and \`baseUrl\`.`;
  return new HooksError("api_unreachable", message, { details: { timedOut } });
}
