import { finchnodeEvent, signFinchnode } from "@hooks/finchnode/testing";
import { Miniflare } from "miniflare";
import { beforeAll, describe, expect, test } from "vitest";
import { bundleForEdge, WORKERD } from "../bundle";
import { deliverySuite } from "../frameworks/deliveries";
import { overHttp } from "../frameworks/transport";
import { startProviders } from "../scenario";
import { newProject, pack, type Server } from "../support";

let providers: Awaited<ReturnType<typeof startProviders>>;
let script: string;

beforeAll(async () => {
  const project = await newProject(await pack());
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
