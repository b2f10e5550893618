import type { HttpAnswer } from "../platform/platform";

/** What one answer says of the provider's rate limit. */
export interface StatedBudget {
  /** The requests allowed in one window. */
  limit: number | undefined;
  /** The window's length. */
  windowMs: number | undefined;
  /** The requests left in this window. */
  remaining: number | undefined;
  /** The time until it ends. */
  resetMs: number | undefined;
}

/** No wait is this many seconds, so a larger number is a Unix time. */
const FIRST_UNIX_TIME = 1e9;

function numberIn(text: string | undefined): number | undefined {
  return text !== undefined && /^\s*\d+(\.\d+)?\s*$/.test(text) ? Number(text) : undefined;
}

/** Reads the three date formats of HTTP, and ISO 8601. */
export function httpDate(text: string | undefined): number | undefined {
  if (text === undefined || !/\d\d:\d\d:\d\d/.test(text)) return undefined;
  // The asctime format ends in the year and names no zone, which `Date` would take for local time.
  return Date.parse(/:\d\d \d{4}$/.test(text.trim()) ? `${text} GMT` : text) || undefined;
}

/** The time until a moment given as seconds from now, a Unix time or a date. */
function msUntil(text: string | undefined, answer: HttpAnswer, now: number): number | undefined {
  // A proxy may repeat the header, and the lines then arrive joined by commas.
  const number = numberIn(text?.split(",")[0]);
  if (number !== undefined && number < FIRST_UNIX_TIME) return number * 1000;
  const unixMs = number && (number < FIRST_UNIX_TIME * 1000 ? number * 1000 : number);
  const time = unixMs ?? httpDate(text?.split(/(?<=GMT),/)[0]);
  // Measured on the provider's clock, where the answer gives it.
  return time && Math.max(0, time - (httpDate(answer.header("date")) ?? now));
}

/** How long `Retry-After` asks to wait. */
export function retryAfterMs(answer: HttpAnswer, now: number): number | undefined {
  return msUntil(answer.header("retry-after"), answer, now);
}

/** A member of a header's list, such as `"burst";r=5;t=30`. */
interface Member {
  value: string;
  parameters: Map<string, string>;
}

function membersOf(header: string | undefined): Member[] {
  return (header?.match(/("[^"]*"|[^,"])+/g) ?? []).map((member) => {
    const [value = "", ...parameters] = (member.match(/("[^"]*"|[^;"])+/g) ?? []).map((part) => part.trim());
    return { value, parameters: new Map(parameters.map((each) => each.split("=") as [string, string])) };
  });
}

function windowOf(policy: Member | undefined): number | undefined {
  const seconds = numberIn(policy?.parameters.get("w") ?? policy?.parameters.get("window"));
  return seconds ? seconds * 1000 : undefined;
}

/** Gives 0 if no policy names its window. */
function longestWindow(policies: Member[]): number {
  return Math.max(0, ...policies.map((policy) => windowOf(policy) ?? 0));
}

/** The draft from its eighth version: `RateLimit: "name";r=5;t=30`, and `RateLimit-Policy: "name";q=100;w=60`. */
function namedBudgets(answer: HttpAnswer, policies: Member[], now: number): StatedBudget[] {
  return membersOf(answer.header("ratelimit")).flatMap(({ value: name, parameters }) => {
    const policy = policies.find(({ value }) => value === name);
    const countsRequests = /^"?requests?"?$/.test(policy?.parameters.get("qu") ?? "requests");
    if (!parameters.has("r") || !countsRequests) return [];
    const windowMs = windowOf(policy);
    return {
      limit: numberIn(policy?.parameters.get("q")),
      windowMs,
      remaining: numberIn(parameters.get("r")),
      resetMs: msUntil(parameters.get("t"), answer, now) ?? windowMs,
    };
  });
}

/** The earlier drafts: three headers, with or without `X-`, or `RateLimit: limit=100, remaining=5, reset=30`. */
function unnamedBudget(answer: HttpAnswer, policies: Member[], now: number): StatedBudget {
  const field = (name: string): string | undefined =>
    answer.header(`ratelimit-${name}`) ??
    answer.header(`x-ratelimit-${name}`) ??
    answer.header("ratelimit")?.match(`\\b${name}=([\\d.]+)`)?.[1];
  // The first drafts list the policies after the limit: `100, 100;w=60`.
  const limits = membersOf(field("limit"));
  const limit = limits[0]?.value;
  const resetMs = msUntil(field("reset"), answer, now);
  const listed = [...limits, ...policies];
  // Of two policies with one limit, the longer is the stricter.
  const windowMs = longestWindow(listed.filter(({ value }) => value === limit));
  const isResetOfAnother = resetMs !== undefined && resetMs > windowMs && resetMs <= longestWindow(listed);
  return {
    limit: numberIn(limit),
    windowMs: windowMs === 0 || isResetOfAnother ? undefined : windowMs,
    remaining: numberIn(field("remaining")?.split(",")[0]),
    resetMs,
  };
}

/** Reads every version of the IETF's draft on rate limit headers. Of several budgets, it gives the nearest to running out. */
export function statedBudget(answer: HttpAnswer, now: number): StatedBudget {
  const policies = membersOf(answer.header("ratelimit-policy"));
  const [tightest] = namedBudgets(answer, policies, now)
    .filter(({ remaining }) => remaining !== undefined)
    .sort((a, b) => Number(a.remaining) - Number(b.remaining) || (b.resetMs ?? 0) - (a.resetMs ?? 0));
  return tightest ?? unnamedBudget(answer, policies, now);
}
