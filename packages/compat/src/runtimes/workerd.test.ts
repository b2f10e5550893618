import { finchnodeEvent, signFinchnode } from "@hooks/finchnode/testing";
import { Miniflare } from "miniflare";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bundleForEdge, WORKERD } from "../bundle";
import { deliverySuite } from "../frameworks/deliveries";
import { overHttp } from "../frameworks/transport";
import { startProviders } from "../scenario";
import { newProject, pack, type Server } from "../support";

let providers: Awaited<ReturnType<typeof startProviders>>;
let project: string;
let script: string;

beforeAll(async () => {
  project = await newProject(await pack());
  providers = await startProviders();
  const define = { GIVEN: JSON.stringify(providers.given) };
  ({ script } = await bundleForEdge(project, WORKERD, { entryPoints: ["worker.mjs"], define }));
  return providers.close;
});

async function startWorker(OBSERVER_URL = "", compatibilityFlags: string[] = []): Promise<Server> {
  const miniflare = new Miniflare({
    modules: [{ type: "ESModule", path: "worker.mjs", contents: script }],
    compatibilityDate: "2026-04-26",
    compatibilityFlags,
    bindings: { OBSERVER_URL },
    host: "127.0.0.1",
    // Otherwise Miniflare downloads a sample of `request.cf`.
    cf: false,
    // Straight to the worker, past Miniflare's own proxy.
    unsafeDirectSockets: [{ host: "127.0.0.1" }],
  });
  return { url: (await miniflare.unsafeGetDirectURL()).origin, close: () => miniflare.dispose() };
}

describe("workerd", () => {
  let worker: Server;
  beforeAll(async () => {
    worker = await startWorker();
    return worker.close;
  });

  async function get(path: string) {
    const response = await fetch(worker.url + path);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  test("has no Node compatibility", async () => {
    expect(await get("/globals")).toEqual(["undefined", "undefined"]);
  });

  test("verifies, receives, catches up and mirrors", async () => {
    expect(await get("/scenario")).toEqual(providers.expected);
  });

  test("concurrent requests share an inbox made at module scope", async () => {
    const events = Array.from({ length: 50 }, () => finchnodeEvent("records.updated"));
    const deliveries = await Promise.all(
      events.map((event) => signFinchnode(event, { secret: providers.given.finchnode.secret })),
    );
    const answers = await Promise.all(
      [...deliveries, ...deliveries].map((delivery) =>
        fetch(`${worker.url}/inbox`, { method: "POST", ...delivery }),
      ),
    );
    expect(answers.map(({ status }) => status)).toEqual(Array(100).fill(200));
    const drained = await Promise.all([get("/drain"), get("/drain")]);
    expect(drained.flat().sort()).toEqual(events.map(({ id }) => id).sort());
  });

  test("concurrent requests share a client and a mirror made at module scope", async () => {
    const { mirrored } = providers.expected.finchnode;
    const [sync, ...listings] = await Promise.all(["/sync", ...Array(5).fill("/catch-up")].map(get));
    expect(sync).toMatchObject({ outcome: "complete" });
    expect(listings).toEqual(Array(5).fill(mirrored));
  });
});

describe.each([[[]], [["nodejs_compat"]]])("workerd as a server, with the flags %j", (flags) =>
  deliverySuite(async (observerUrl) => overHttp(await startWorker(observerUrl, flags))),
);

test.for([[[]], [["nodejs_compat"]]])(
  "eight deliveries at once into one inbox whose store waits all get 200, with the flags %j",
  async ([flags]) => {
    const { url, close } = await startWorker("", flags);
    onTestFinished(async () => void (await close()));
    const { secret } = providers.given.finchnode;
    const deliver = async () => {
      const signed = await signFinchnode(finchnodeEvent("records.updated"), { secret });
      return (await fetch(`${url}/waiting-inbox`, { method: "POST", ...signed })).status;
    };
    expect(await Promise.all(Array.from({ length: 8 }, deliver))).toEqual(Array(8).fill(200));
    expect(await (await fetch(`${url}/waiting-status`)).json()).toMatchObject({ pending: 8 });
  },
);

describe("SQLite on workerd", () => {
  let get: (path: string) => Promise<unknown>;
  beforeAll(async () => {
    const options = { entryPoints: ["durable-object.mjs"], external: ["cloudflare:workers", "node:*"] };
    const { script: contents } = await bundleForEdge(project, WORKERD, options);
    const miniflare = new Miniflare({
      modules: [{ type: "ESModule", path: "worker.mjs", contents }],
      compatibilityDate: "2026-04-26",
      // The testing entry loads `node:http`. The store needs no flag, as the example shows.
      compatibilityFlags: ["nodejs_compat"],
      durableObjects: { CHECKS: { className: "Checks", useSQLite: true } },
      d1Databases: ["D1"],
      host: "127.0.0.1",
      cf: false,
    });
    const url = await miniflare.ready;
    get = async (path) => (await fetch(new URL(path, url))).json();
    return () => miniflare.dispose();
  });

  test("a Durable Object conforms", async () => {
    const outcomes = Object.entries((await get("/conformance")) as object);
    expect(outcomes.length).toBeGreaterThan(20);
    expect(outcomes.filter(([, outcome]) => outcome !== "passed")).toEqual([]);
  });

  test("a D1 binding is refused with the list of what is supported", async () => {
    expect(await get("/d1")).toEqual({
      code: "invalid_option",
      message: expect.stringMatching(/better-sqlite3.*fromDurableObject/),
    });
  });
});
