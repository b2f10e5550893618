import { expect, onTestFinished, test, vi } from "vitest";
import { virtualClock } from "../testing";
import { createApi } from "./api";

function setUp(answers, observers = []) {
  const [facts, endings] = [[], []];
  const clock = virtualClock();
  const api = createApi({
    provider: "Acme",
    baseUrl: "http://localhost/v1",
    token: "tok",
    errorCode() {},
    clock,
    fetch: async () => answers.shift()(clock),
    observer: [
      ...observers,
      { onFact: (fact) => facts.push(fact), wrap: async (work, run) => endings.push([work, await run()]) },
    ],
  });
  return { api, clock, facts, endings };
}

test("one wrap covers a request, and each try and wait is a fact with no path", async () => {
  const { api, facts, endings } = setUp([
    () => Promise.reject(new Error("reset")),
    () => new Response(null, { status: 429, headers: { "retry-after": "7" } }),
    (clock) => void clock.advance(40) ?? Response.json({}),
  ]);
  await api.request({ path: ["users", "u_private"], body: {} });
  const tried = { type: "request", name: "acme", method: "POST", durationMs: 0 };
  expect(facts).toEqual([
    { ...tried, attempt: 1, status: undefined },
    { type: "wait", name: "acme", reason: "backoff", durationMs: expect.any(Number) },
    { ...tried, attempt: 2, status: 429 },
    { type: "wait", name: "acme", reason: "rate_limit", durationMs: expect.closeTo(7000) },
    { ...tried, attempt: 3, status: 200, durationMs: expect.closeTo(40) },
  ]);
  await vi.waitUntil(() => endings.length);
  expect(endings).toEqual([
    [{ type: "request", name: "acme", method: "POST", origin: "http://localhost" }, undefined],
  ]);
});

test("a wait for a mirror's gate is told only if there was one", async () => {
  const { api, clock, facts } = setUp(Array(2).fill(() => Response.json({})));
  for (const ms of [0, 500]) {
    const gate = { admit: async () => void clock.advance(ms), release() {}, hold() {} };
    await api.request({ path: ["things"], gate });
  }
  expect(facts.filter(({ type }) => type === "wait")).toMatchObject([{ reason: "queued", durationMs: 500 }]);
});

test("a refusal fails the work, and the caller's abort does not", async () => {
  const controller = new AbortController();
  const { api, facts, endings } = setUp([
    () => new Response(null, { status: 403 }),
    () => new Promise(() => controller.abort()),
  ]);
  await expect(api.request({ path: ["things"] })).rejects.toMatchObject({ status: 403 });
  await expect(api.request({ path: ["things"], signal: controller.signal })).rejects.toThrow(/abort/);
  await vi.waitUntil(() => endings.length === 2);
  expect(endings.map(([, error]) => error)).toEqual([{ name: "HooksError", code: "api_error" }, undefined]);
  expect(facts).toMatchObject([{ status: 403 }]);
});

test("an observer that throws costs no request", async () => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  const fail = () => JSON.parse("");
  const answers = [() => new Response(null, { status: 500 }), () => Response.json({ ok: true })];
  const { api, facts } = setUp(answers, [{ onFact: fail, wrap: fail }]);
  expect((await api.request({ path: ["things"] })).body).toEqual({ ok: true });
  expect([facts.length, log.mock.calls.length]).toEqual([3, 1]);
});
