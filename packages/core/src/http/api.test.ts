import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { tookTooLong } from "../catch-up/page-size";
import { serveOnLoopback, virtualClock } from "../testing";
import { createApi } from "./api";

const START = new Date("2027-01-01T00:00:00Z");
const ok = (headers = {}) => Response.json({ ok: true }, { headers });
const status = (code, headers = {}) => new Response("<html>", { status: code, headers });

async function serve(handler) {
  const server = await serveOnLoopback(handler);
  onTestFinished(server.close);
  return server.url;
}

describe.each([
  ["undici", undefined],
  ["fetch", fetch],
])("over %s", (_name, fetch) => {
  async function setUp(answer, options = {}) {
    const clock = virtualClock(START);
    const handler = vi.fn(answer);
    const baseUrl = `${await serve(handler)}/v1/`;
    const api = createApi({
      provider: "Acme",
      baseUrl,
      token: "tok\n",
      errorCode: (body) => body?.code,
      clock,
      fetch,
      ...options,
    });
    const meter = { requests: 0, rateLimitWaitMs: 0 };
    const get = (request = {}) => api.request({ path: ["things"], meter, ...request });
    return { api, get, handler, clock, meter, elapsed: () => clock.now() - START };
  }

  test("ids and cursors stay text in the URL", async () => {
    const { get, handler } = await setUp(() => ok());
    await get({ path: ["users", "../a b?#%é"], query: { cursor: "a&b=+", absent: undefined } });
    const [{ url, headers }] = handler.mock.calls[0];
    expect(url).toMatch(/\/v1\/users\/\.\.%2Fa%20b%3F%23%25%C3%A9\?cursor=a%26b%3D%2B$/);
    expect(headers.get("authorization")).toBe("Bearer tok");
    for (const id of ["..", ".", "", "\ud800"])
      await expect(get({ path: [id] })).rejects.toMatchObject({ code: "invalid_option" });
  });

  test("a redirect is not followed, so the token reaches no other origin", async () => {
    const elsewhere = vi.fn(() => ok());
    const location = await serve(elsewhere);
    const { get } = await setUp(() => status(307, { location }));
    await expect(get()).rejects.toMatchObject({ code: "api_error", status: 307 });
    expect(elsewhere).not.toHaveBeenCalled();
  });

  test("5xx, a cut connection and a proxy's page are retried with growing waits, and a 4xx is not", async () => {
    const { get, handler, elapsed } = await setUp(() =>
      Response.json({ code: "no_access" }, { status: 403 }),
    );
    for (const answer of [
      () => status(502),
      () => Promise.reject(new Error()),
      () => status(200),
      () => ok(),
    ])
      handler.mockImplementationOnce(answer);
    expect(await get()).toMatchObject({ body: { ok: true } });
    expect(elapsed()).toBeGreaterThanOrEqual(250 + 500 + 1000);
    await expect(get()).rejects.toMatchObject({
      code: "api_error",
      status: 403,
      details: { providerCode: "no_access" },
    });
    expect(handler).toHaveBeenCalledTimes(5);
  });

  test("retries end with an error", async () => {
    const { get, meter } = await setUp(() => status(500), { maxRetries: 2 });
    await expect(get()).rejects.toMatchObject({ code: "api_error", status: 500 });
    expect(meter.requests).toBe(3);
  });

  test.each([
    ["0", { "retry-after": "0" }, 250, 313],
    ["repeated", { "retry-after": "7, 7" }, 7000, 7000],
    ["a Unix time", { "retry-after": `${START / 1000 + 9}` }, 9000, 9000],
    ["an RFC 850 date", { "retry-after": "Friday, 01-Jan-27 00:00:30 GMT" }, 30_000, 30_000],
    ["an asctime date", { "retry-after": "Fri Jan  1 00:00:30 2027" }, 30_000, 30_000],
    ["a past date", { "retry-after": "Thu, 31 Dec 2026 00:00:00 GMT" }, 250, 313],
    [
      "sooner than the reset",
      { "retry-after": "2", "ratelimit-remaining": "0", "ratelimit-reset": "60" },
      2000,
      2000,
    ],
    ["seconds", { "retry-after": "7" }, 7000, 7000],
    [
      "a date on a clock that differs from ours",
      { "retry-after": "Fri, 01 Jan 2027 09:00:30 GMT", date: "Fri, 01 Jan 2027 09:00:00 GMT" },
      30_000,
      30_000,
    ],
    ["absent", {}, 250, 313],
    ["nonsense", { "retry-after": "-1" }, 250, 313],
  ])("Retry-After is honoured when it is %s", async (_form, headers, least, most) => {
    vi.stubEnv("TZ", "Asia/Seoul");
    onTestFinished(vi.unstubAllEnvs);
    const { get, handler, meter, elapsed } = await setUp(() => ok());
    handler.mockImplementationOnce(() => status(429, headers));
    await get();
    expect(elapsed()).toBeGreaterThanOrEqual(least);
    expect(elapsed()).toBeLessThanOrEqual(most);
    expect(meter).toEqual({ requests: 2, rateLimitWaitMs: elapsed() });
  });

  test("a wait past the budget is an error that carries the time to retry", async () => {
    const { get, elapsed, meter } = await setUp(() => status(429, { "retry-after": "3000000" }));
    await expect(get()).rejects.toMatchObject({
      code: "rate_limited",
      retryAt: new Date(+START + 86_400_000),
    });
    await expect(get()).rejects.toMatchObject({ code: "rate_limited" });
    expect([elapsed(), meter.requests]).toEqual([0, 1]);
  });

  test.each([
    [503, 300, 300],
    [503, 30, 150],
    [504, 300, 300],
  ])("a hold after %i with Retry-After: %i names that status to each caller", async (code, wait, until) => {
    const { get } = await setUp(() => status(code, { "retry-after": `${wait}` }));
    const error = await get().catch((error) => error);
    const hold = {
      code: "rate_limited",
      status: code,
      message: expect.stringContaining(`Acme answered ${code}`),
      retryAt: new Date(+START + until * 1000),
    };
    expect(error).toMatchObject(hold);
    // A smaller page would be held as well.
    expect(tookTooLong(error)).toBe(false);
    if (wait > 120) await expect(get()).rejects.toMatchObject(hold);
  });

  test("a 503 on the last try says when the next is allowed", async () => {
    const { get } = await setUp(() => status(503, { "retry-after": "30" }), { maxRetries: 1 });
    const retryAt = new Date(+START + 60_000);
    await expect(get()).rejects.toMatchObject({ code: "api_error", status: 503, retryAt });
  });

  test.each([
    [{}, 5, 3],
    [{}, 0, 1],
    [{ "x-ratelimit-remaining": "0" }, 0, 1],
  ])("a 429 with a reset and %j holds until the reset (%i retries)", async (headers, maxRetries, tries) => {
    const { get, meter } = await setUp(() => status(429, { "x-ratelimit-reset": "60", ...headers }), {
      maxRetries,
    });
    const retryAt = new Date(+START + tries * 60_000);
    await expect(get()).rejects.toMatchObject({ code: "rate_limited", status: 429, retryAt });
    expect(meter.requests).toBe(tries);
  });

  test("a 429 does not wait for the reset of a budget that has requests left", async () => {
    const { get, handler, elapsed } = await setUp(() => ok());
    handler.mockImplementationOnce(() => status(429, { ratelimit: "limit=10, remaining=5, reset=60" }));
    await get();
    expect(elapsed()).toBeLessThan(1000);
  });

  test("a spent budget is waited for, although a shorter one was stated before it", async () => {
    const { get, handler, elapsed } = await setUp(() => ok({ ratelimit: '"minute";r=0;t=50' }));
    handler.mockImplementationOnce(() => ok({ ratelimit: '"second";r=1;t=1' }));
    for (let n = 0; n < 3; n++) await get();
    expect(elapsed()).toBe(50_000);
  });

  test.each([429, 503])("retries after a %i back off, although Retry-After is 0", async (code) => {
    const { get, meter, elapsed } = await setUp(() =>
      elapsed() < 600 ? status(code, { "retry-after": "0" }) : ok(),
    );
    await get();
    expect(meter.requests).toBe(3);
  });

  const spent = { "ratelimit-limit": "10", "ratelimit-remaining": "0" };
  test.each([
    [{ ...spent, "ratelimit-reset": "30" }, undefined],
    [{ ...spent, "ratelimit-reset": `${START / 1000 + 30}` }, undefined],
    [{ ...spent, "ratelimit-reset": `${+START + 30_000}` }, undefined],
    [
      { ...spent, "ratelimit-reset": `${START / 1000 + 90}`, date: "Fri, 01 Jan 2027 00:01:00 GMT" },
      undefined,
    ],
    [{ ...spent, "ratelimit-reset": "Fri, 01 Jan 2027 00:00:30 GMT" }, undefined],
    [{ ...spent, "ratelimit-reset": "2027-01-01T00:00:30Z" }, undefined],
    [{ "x-ratelimit-limit": "10", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "30" }, undefined],
    [{ ...spent, "ratelimit-limit": "10, 500;w=3600, 10;w=60", "ratelimit-reset": "30" }, 60_000],
    [{ ...spent, "ratelimit-reset": "30000", "ratelimit-policy": "10;w=30" }, 30_000],
    [{ ...spent, "ratelimit-reset": "30", "ratelimit-policy": "10;w=1, 10;w=60" }, 60_000],
    [{ ...spent, "ratelimit-reset": "30", "ratelimit-limit": "10;w=1, 100;w=60" }, undefined],
    [{ ratelimit: "limit=10, remaining=0, reset=30", "ratelimit-policy": "10;w=60" }, 60_000],
    [
      {
        ratelimit: '"day";r=90;t=9000, "a,b;c";r=0;t=30;pk=:YQ==:, "bytes";r=0;t=99',
        "ratelimit-policy": '"day";q=100;w=86400, "a,b;c";q=10;w=60, "bytes";q=5;qu="content-bytes"',
      },
      60_000,
    ],
  ])("%j is a spent limit of 10 that renews in 30 s", async (headers, windowMs) => {
    const { api, get, elapsed } = await setUp(() => ok(headers));
    expect(api.rateLimit()).toBeUndefined();
    await get();
    expect(api.rateLimit()).toEqual({ limit: 10, windowMs });
    await get();
    expect(elapsed()).toBe(30_000);
  });

  test.each(["999999999", "9".repeat(400)])("an absurd reset holds the client for an hour", async (reset) => {
    const { get } = await setUp(() => ok({ ...spent, "ratelimit-reset": reset }));
    await get();
    await expect(get()).rejects.toMatchObject({
      code: "rate_limited",
      retryAt: new Date(+START + 3_600_000),
    });
  });

  test.each([
    ["GZIP", gzipSync],
    ["x-gzip", gzipSync],
    ["deflate", deflateSync],
    ["br", brotliCompressSync],
    ["gzip, br", (text) => brotliCompressSync(gzipSync(text))],
    ["identity", (text) => text],
  ])("an answer and an error in the coding %s are read", async (coding, compress) => {
    const headers = { "content-encoding": coding };
    const { get, handler } = await setUp(
      () => new Response(compress('{"code":"gone"}'), { status: 410, headers }),
    );
    handler.mockImplementationOnce(() => new Response(compress("[1]"), { headers }));
    expect((await get()).body).toEqual([1]);
    await expect(get()).rejects.toMatchObject({ details: { providerCode: "gone" } });
  });

  test.each(["gzip", "br"])(
    "a body that is falsely labelled %s is named, and hides no status",
    async (coding) => {
      const headers = { "content-encoding": coding };
      const { get, handler, meter } = await setUp(() => new Response('{"plain":"text"}', { headers }));
      handler.mockImplementationOnce(() => new Response('{"plain":"text"}', { status: 401, headers }));
      await expect(get()).rejects.toMatchObject({ code: "api_error", status: 401 });
      expect(meter.requests).toBe(1);
      await expect(get()).rejects.toMatchObject({
        code: "api_unreadable",
        message: expect.stringMatching(/answered 200.*Content-Encoding/),
      });
    },
  );

  test.each([
    [() => status(500, { "x-request-id": "req_1" }), "req_1"],
    [() => status(429, { "x-request-id": "req_1" }), "req_1"],
    [() => status(200, { "x-request-id": "req_1" }), "req_1"],
    [() => Response.json({ request: "req_2" }, { status: 400 }), "req_2"],
    [() => Response.json({ request: "no id, but text" }, { status: 400 }), undefined],
    [() => status(400, { "x-request-id": "echo_tok" }), undefined],
  ])("error %# carries the provider's id of the request, if it is one", async (answer, requestId) => {
    const { get } = await setUp(answer, { maxRetries: 0, requestId: (body) => body?.request });
    expect((await get().catch((error) => error)).details.requestId).toBe(requestId);
  });

  test("a token function that hangs times out", async () => {
    const { get } = await setUp(() => ok(), { token: () => new Promise(() => {}), timeoutMs: 20 });
    await expect(get()).rejects.toMatchObject({ code: "invalid_token" });
  });

  test("concurrent requests stay within the provider's budget, and with no headers nothing waits", async () => {
    const used = new Map();
    const { get, clock, meter, elapsed } = await setUp(() => {
      const window = Math.floor(elapsed() / 60_000);
      used.set(window, (used.get(window) ?? 0) + 1);
      const left = 10 - used.get(window);
      const headers = {
        "ratelimit-limit": "10",
        "ratelimit-remaining": `${Math.max(left, 0)}`,
        "ratelimit-reset": `${60 - (elapsed() % 60_000) / 1000}`,
      };
      return left < 0 ? status(429, headers) : ok(headers);
    });
    for (let round = 0; round < 8; round++) await Promise.all([get(), get(), get(), get()]);
    expect([meter.requests, clock.now() - START]).toEqual([32, 180_000]);
    const free = await setUp(() => ok());
    for (let n = 0; n < 30; n++) await free.get();
    expect(free.elapsed()).toBe(0);
  });

  test("a silent server times out, and the caller's signal gives its own reason", async () => {
    const silent = () => new Promise(() => {});
    await expect((await setUp(silent, { timeoutMs: 30, maxRetries: 0 })).get()).rejects.toThrow(
      "no answer in 30 ms",
    );
    const controller = new AbortController();
    const { get } = await setUp(() => silent(controller.abort("stop")));
    await expect(get({ signal: controller.signal })).rejects.toBe("stop");
  });

  test("the provider's time is its Date header less the request's duration", async () => {
    const { get, clock } = await setUp(() => {
      clock.advance(4000);
      return ok({ date: "Fri, 01 Jan 2027 09:00:00 GMT" });
    });
    expect((await get()).startedAtMs).toBe(Date.parse("2027-01-01T08:59:56Z"));
  });

  test("a token function is asked before each request", async () => {
    const tokens = ["one", "two", undefined];
    const { get, handler } = await setUp(() => ok(), { token: async () => tokens.shift() });
    await get();
    await get();
    await expect(get()).rejects.toMatchObject({ code: "invalid_token" });
    expect(handler.mock.calls.map(([{ headers }]) => headers.get("authorization"))).toEqual([
      "Bearer one",
      "Bearer two",
    ]);
  });
});

test.each([
  { token: undefined },
  { token: "Bearer tok" },
  { token: "'tok'" },
  { baseUrl: "localhost/v1" },
  { baseUrl: "http://u:p@localhost" },
])("%o is refused at construction", (options) => {
  const make = () =>
    createApi({ provider: "Acme", baseUrl: "http://localhost", token: "tok", errorCode() {}, ...options });
  expect(make).toThrow(expect.objectContaining({ name: "HooksError" }));
});
