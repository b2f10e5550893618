import { expect, test } from "vitest";
import { Batches, Lookahead } from "./intake";

test("events that were taken ahead start in turns between tenants, and in order within each", () => {
  const events = ["a1", "a2", "a3", "b1", "c1", "b2"].map((name) => ({ name, identity: { scope: name[0] } }));
  const jobs = new Lookahead(2).toJobs(events);
  expect(jobs.map(([{ name }]) => name)).toEqual(["a1", "b1", "c1", "a2", "b2", "a3"]);
});

test.for([
  ["lone events", [1, 1, 1, 2], [0, 0, 0, 0]],
  ["a burst, and then a lone event", [900, 1, 0], [0, 0, 0]],
  ["a stream that grows and ends", [8, 40, 300, 300, 0], [0, 2, 10, 20, 0]],
])("batches gather only in a stream: %s", ([_name, takes, waitsMs]) => {
  const batches = new Batches(10, 1000);
  expect(takes.map((taken) => batches.gatherMs(taken))).toEqual(waitsMs);
});
