import { expect, test } from "vitest";
import {
  afterAttempt,
  afterOutage,
  isLastAttempt,
  nextAttemptAt,
  finchnodeRetryPolicy as policy,
} from "./retry-policy";

test("the policy is frozen JSON whose waits fill its window", () => {
  expect(JSON.parse(JSON.stringify(policy))).toEqual(policy);
  expect([policy, policy.delaysMs, policy.replay.statuses].every(Object.isFrozen)).toBe(true);
  expect(policy.delaysMs.map((ms) => ms / 60_000)).toEqual([0.5, 2, 10, 60, 240, 720, 1440]);
  expect(policy.delaysMs.reduce((sum, ms) => sum + ms)).toBe(policy.windowMs);
});

test.each([
  [1, 204, { outcome: "delivered" }],
  [1, 302, { outcome: "retry", delayMs: 30_000 }],
  [7, "no_answer", { outcome: "retry", delayMs: 86_400_000 }],
  [1, 404, { outcome: "dead_letter" }],
  [1, 410, { outcome: "dead_letter" }],
  [8, 503, { outcome: "dead_letter" }],
] as const)("attempt %i answered %s", (attempt, status, outcome) => {
  expect(afterAttempt(policy, { attempt, status })).toEqual(outcome);
});

test("the next attempt, the last one, and outages", () => {
  expect(nextAttemptAt(policy, { attempt: 2, failedAt: new Date(0) })).toEqual(new Date(120_000));
  expect([7, 8].map((attempt) => isLastAttempt(policy, attempt))).toEqual([false, true]);
  const outages = [
    { outageMs: 41 * 3_600_000 },
    { outageMs: 42 * 3_600_000 },
    { outageMs: 1000, status: 404 },
  ];
  expect(outages.map((outage) => afterOutage(policy, outage).mustCatchUp)).toEqual([false, true, true]);
});
