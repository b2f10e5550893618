import { join } from "node:path";
import { beforeAll, describe } from "vitest";
import { FIXTURES, installed, run, serve } from "../support";
import { deliverySuite } from "./deliveries";
import { overHttp } from "./transport";

const app = join(FIXTURES, "next");
const next = [process.execPath, installed("next/dist/bin/next")];

// The variable keeps Next.js from rewriting the lockfile.
beforeAll(async () => void (await run([...next, "build"], app, { NEXT_IGNORE_INCORRECT_LOCKFILE: "1" })));

describe.each([
  ["Node", ""],
  ["edge", "/edge"],
])("a Next.js route handler on the %s runtime", (_runtime, prefix) =>
  deliverySuite(async (OBSERVER_URL) => {
    const { url, close } = await serve([...next, "start", "-H", "127.0.0.1", "-p", "0"], app, {
      OBSERVER_URL,
    });
    return overHttp({ url: url + prefix, close });
  }),
);
