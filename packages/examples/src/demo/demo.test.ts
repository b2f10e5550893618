import { expect, test } from "vitest";
import { createApplication } from "./application";
import { runDemo } from "./demo";

test("the demo loses events to both providers, and recovers", async () => {
  const lines = [];
  expect(await runDemo((line) => lines.push(line))).toBe(true);
  expect(lines.join("\n")).toMatch(
    /has paused the subscription and dropped 13 events.*moved [1-9]\d* to its dead letters/s,
  );
});

test("the demo fails if the copy differs", async () => {
  const forgetful = (settings) => {
    const application = createApplication(settings);
    settings.db.exec("CREATE TRIGGER keep BEFORE DELETE ON records BEGIN SELECT RAISE(IGNORE); END");
    return application;
  };
  expect(await runDemo(() => {}, forgetful)).toBe(false);
});
