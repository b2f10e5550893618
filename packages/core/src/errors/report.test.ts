import { afterEach, expect, test, vi } from "vitest";
import { HooksError } from "./hooks-error";
import { reporter } from "./report";

afterEach(() => vi.restoreAllMocks());

function captureLog() {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {});
  return () => spy.mock.calls.map(([line]) => line);
}

test("of a handler's error the default logs the name, code and frames, and never the message", () => {
  const lines = captureLog();
  const error = Object.assign(new RangeError("private\n    at private (file.js:1:1)"), { code: "E_BAD" });
  reporter("acme")(error, { kind: "handler" });
  expect(lines()[0]).toMatch(
    /^\[hooks\] "acme" handler: RangeError E_BAD \(pass `onError` to see its message\)\n\s+at .*report\.test\.ts/,
  );
  expect(lines()[0]).not.toContain("private");
});

test.for([
  ["prefixed", (error) => (error.message = `saving: ${error.message}`)],
  ["replaced", (error) => (error.message = "saving")],
  ["emptied", (error) => (error.message = "")],
  ["cut to its first line", (error) => (error.message = "note:")],
  ["repeated in a cause's stack", (error) => (error.stack += `\nCaused by: ${error.stack}`)],
])("no line of a message that was %s passes for a frame", ([, change]) => {
  const lines = captureLog();
  const error = new Error(
    "note:\n    at home (private)\n    at private 10:30:15\n\n    at private (file.js:1:1)",
  );
  expect(error.stack).toContain("private");
  change(error);
  reporter("acme")(error, { kind: "handler" });
  expect(lines()[0]).not.toContain("private");
});

test("a flood of one kind is one line a minute, and hides no other kind", () => {
  const lines = captureLog();
  const now = vi.spyOn(Date, "now").mockReturnValue(0);
  const report = reporter("acme");
  const refuse = (code) => report(new HooksError(code, "Refused."), { kind: "refused" });
  for (let n = 0; n < 1000; n++) refuse("signature_mismatch");
  refuse("body_too_large");
  now.mockReturnValue(60_000);
  refuse("signature_mismatch");
  expect(lines()).toEqual([
    '[hooks] "acme" refused: signature_mismatch: Refused.',
    '[hooks] "acme" refused: body_too_large: Refused.',
    '[hooks] "acme" refused: signature_mismatch: Refused. (and 999 like it since the last line)',
  ]);
});

test("when onError itself fails, both errors are logged", async () => {
  const lines = captureLog();
  await reporter("acme", () => Promise.reject(new TypeError("x")))(new HooksError("closing", "Closing."), {
    kind: "refused",
  });
  expect(lines()).toEqual([expect.stringContaining("closing"), expect.stringContaining("TypeError")]);
});
