import { expect, test } from "vitest";
import {
  afterAttempt,
  afterOutage,
  isLastAttempt,
  nextAttemptAt,
  bottariRetryPolicy as policy,
} from "./retry-policy";

test("the policy is plain data, frozen all the way down, with no waits", () => {
  const frozen = (value) =>
    typeof value !== "object" || (Object.isFrozen(value) && Object.values(value).every(frozen));
  expect(frozen(policy)).toBe(true);
  expect(JSON.parse(JSON.stringify(policy))).toEqual(policy);
  expect(policy).not.toHaveProperty("delaysMs");
});

test.each([301, 400, 404, 410, 500, "no_answer"] as const)(
  "%s is retried until the eighth attempt",
  (status) => {
    expect(afterAttempt(policy, { attempt: 7, status })).toEqual({ outcome: "retry", delayMs: undefined });
    expect(afterAttempt(policy, { attempt: 8, status })).toEqual({ outcome: "dropped" });
  },
);

test("any 2xx is a success", () => {
  for (const status of [200, 299])
    expect(afterAttempt(policy, { attempt: 8, status }).outcome).toBe("delivered");
});

test("the time of the next attempt is unknown", () => {
  expect(nextAttemptAt(policy, { attempt: 1, failedAt: new Date() })).toBe("unknown");
  expect(nextAttemptAt(policy, { attempt: 8, failedAt: new Date() })).toBe("never");
  expect([7, 8].map((attempt) => isLastAttempt(policy, attempt))).toEqual([false, true]);
});

test("any outage calls for a catch-up", () => {
  expect(afterOutage(policy, { outageMs: 1000 })).toEqual({ mustCatchUp: true, reason: "may_have_paused" });
  expect(afterOutage(policy, { outageMs: 86_400_000 })).toEqual({
    mustCatchUp: true,
    reason: "window_passed",
  });
});
