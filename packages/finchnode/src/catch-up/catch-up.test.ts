import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { collect, failureOf, refusal, setUp } from "../../test/support";
import { type FinchnodeProgress, finchnodeClient } from "..";

describe("reading", () => {
  test("a first run lists each feed after a reset, and a quiet run costs one request per feed plus the list", async () => {
    const { patient, catchUp, copy, shared, paths } = setUp({ maxPageSize: 2 });
    patient(3, ["labs", "vitals"]);
    await catchUp();
    expect(copy.takeTypes().join()).toBe("reset,upsert,upsert,upsert,reset,upsert,upsert,upsert");
    expect(copy.rows).toEqual(shared());
    paths.length = 0;
    await catchUp();
    expect(copy.takeTypes()).toEqual([]);
    expect(paths).toHaveLength(3);
  });

  test("a record that is edited twice within a minute arrives twice", async () => {
    const { patient, catchUp, copy, simulator, clock } = setUp();
    const { subject, ids } = patient();
    for (const value of [1, 2]) {
      simulator.putRecord({ subject, category: "labs", record: { id: ids[0], value } });
      await catchUp();
      expect([...copy.rows.values()]).toMatchObject([{ value }]);
      clock.advance(35_000);
    }
  });

  test("an edit between the pages of 250 records is not skipped, whatever the local clock says", async () => {
    const fast = { now: () => Date.now() + 600_000, sleep: async () => {} };
    const { patient, catchUp, copy, shared, simulator } = setUp({}, { clock: fast });
    const { subject, ids } = patient(250);
    simulator.intercept(({ url }) => {
      if (!url.includes("cursor=")) return;
      simulator.intercept(undefined);
      simulator.putRecord({ subject, category: "labs", record: { id: ids[0], value: "edited" } });
      simulator.deleteRecord({ subject, category: "labs", id: ids[1] });
    });
    await catchUp();
    await catchUp();
    expect(copy.rows.size).toBe(249);
    expect(copy.rows).toEqual(shared());
  });

  test("changes come in sequence order, and an upsert whose record has gone is a delete", async () => {
    const { patient, catchUp, copy, simulator, hooks } = setUp();
    const { subject } = patient(0);
    await catchUp();
    const { id } = simulator.putRecord({ subject, category: "labs" });
    simulator.deleteRecord({ subject, category: "labs", id });
    simulator.putRecord({ subject, category: "labs" });
    hooks.rewrite = (body) => body.data.reverse();
    await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "delete", "delete", "upsert"]);
  });

  test("the cursor of an empty page is kept", async () => {
    const { patient, catchUp, copy, clock } = setUp({ cursorLifetimeMs: 1000 });
    patient();
    for (let run = 0; run < 4; run++) {
      await catchUp();
      clock.advance(900);
    }
    expect(copy.takeTypes()).toEqual(["reset", "upsert"]);
  });

  test("pages hold a reset with its whole listing, progress is reported, and no store is needed", async () => {
    const { patient, client } = setUp({ maxPageSize: 2, requestsPerMinute: 3 });
    patient(5);
    let progress: FinchnodeProgress | undefined;
    const pages = await collect(client.catchUp({ onProgress: (latest) => (progress = latest) }).pages());
    expect(pages.map((page) => page.length)).toEqual([6]);
    expect(progress).toEqual({ rows: 5, requests: 4, rateLimitWaitMs: 60_000 });
  });

  test("feeds are read as concurrently as asked", async () => {
    const { patient, catchUp, simulator } = setUp();
    for (let count = 0; count < 9; count++) patient();
    let [open, most] = [0, 0];
    simulator.intercept(async () => {
      most = Math.max(most, ++open);
      await new Promise((resolve) => setTimeout(resolve, 20));
      open--;
    });
    await catchUp({ concurrency: 3 });
    expect(most).toBe(3);
  });
});

describe("listing again", () => {
  test("a rejected cursor leads to a reset", async () => {
    const { patient, catchUp, copy, clock } = setUp({ cursorLifetimeMs: 1000 });
    patient();
    await catchUp();
    clock.advance(2000);
    await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "reset", "upsert"]);
  });

  test("a listing that the caller broke off is made again, even if the old cursor works after all", async () => {
    const { patient, catchUp, copy, client, store, refuse, simulator, shared } = setUp();
    patient(2);
    await catchUp();
    refuse("/changes", 400);
    for await (const change of client.catchUp({ store, name: "copy" })) {
      copy.apply(change);
      break;
    }
    expect(copy.rows.size).toBe(0);
    simulator.intercept(undefined);
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });

  test("records from a first listing that was broken off still go when consent ends", async () => {
    const { patient, catchUp, copy, client, store, simulator } = setUp();
    const grant = patient(2);
    for await (const change of client.catchUp({ store, name: "copy" })) {
      copy.apply(change);
      if (copy.rows.size > 0) break;
    }
    simulator.revokeConsent(grant);
    await catchUp();
    expect(copy.rows.size).toBe(0);
  });

  test.each([true, false])(
    "revoking one of two receipts removes only what it covered (tombstones: %s)",
    async (tombstones) => {
      const { patient, catchUp, copy, simulator } = setUp({ tombstonesOnPartialRevocation: tombstones });
      const { subject, ids } = patient();
      const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs", "vitals"] });
      for (const category of ["labs", "vitals"]) simulator.putRecord({ subject, category });
      await catchUp();
      expect(copy.rows.size).toBe(3);
      simulator.revokeConsent(second);
      await catchUp();
      expect([...copy.rows.keys()]).toEqual([`${subject}/labs/${ids[0]}`]);
    },
  );

  test("a source that is granted and revoked between two user lists leaves nothing behind", async () => {
    const { patient, catchUp, copy, simulator, shared } = setUp();
    const { subject } = patient();
    let revoke = () => {};
    simulator.intercept(({ url }) => {
      if (!url.includes("/records/")) return;
      const grant = simulator.grantConsent({ subject, source: "system-b" });
      simulator.putRecord({ subject, category: "labs" });
      revoke = () => simulator.revokeConsent(grant);
    });
    await catchUp();
    expect(copy.rows.size).toBe(2);
    simulator.intercept(undefined);
    revoke();
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });

  test("sources in another order, or named unlike the records', do not cause endless listings", async () => {
    const { patient, catchUp, copy, simulator, hooks } = setUp();
    const { subject } = patient();
    simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    let flip = false;
    hooks.rewrite = (body, path) => {
      for (const receipt of body.consent?.receipts ?? []) receipt.source = "x";
      if (path !== "/users") return;
      flip = !flip;
      body.data[0].sources = (flip ? ["x", "y"] : ["y", "x"]).map((system) => ({ system }));
    };
    for (let run = 0; run < 5; run++) await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "reset", "upsert"]);
  });
});

describe("only FinchNode's word deletes", () => {
  test("the end of one of a source's several receipts is found, though the user list stays the same", async () => {
    const { patient, catchUp, copy, simulator, shared, client } = setUp();
    const first = patient();
    const { subject } = first;
    simulator.grantConsent({ subject, categories: ["vitals"] });
    simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
    simulator.putRecord({ subject, category: "labs" });
    await catchUp();
    const sorted = async () =>
      (await collect(client.users())).map((user) => ({ ...user, categories: user.categories.sort() }));
    const before = await sorted();
    simulator.revokeConsent(first);
    expect(await sorted()).toEqual(before);
    await catchUp();
    expect(copy.rows.size).toBe(1);
    expect(copy.rows).toEqual(shared());
  });

  test("one empty listing erases nothing", async () => {
    const { patient, catchUp, copy, clock, hooks } = setUp({ cursorLifetimeMs: 1000 });
    patient(2);
    await catchUp();
    clock.advance(2000);
    hooks.rewrite = (body, path) => {
      if (!path.endsWith("/labs")) return;
      body.data = [];
      hooks.rewrite = undefined;
    };
    await catchUp();
    expect(hooks.rewrite).toBeUndefined();
    expect(copy.rows.size).toBe(2);
  });

  test.each([1, 2])("a first listing loses nothing when page %i is wrongly empty", async (nth) => {
    const { patient, catchUp, copy, hooks } = setUp({ maxPageSize: 2 });
    patient(4);
    let seen = 0;
    hooks.rewrite = (body, path) =>
      path.endsWith("/labs") && ++seen === nth && Object.assign(body, { data: [], hasMore: false });
    await catchUp();
    expect(copy.rows.size).toBe(4);
  });

  test("a listing that calls itself partial erases nothing, and is made again until it is whole", async () => {
    const { patient, catchUp, copy, clock, simulator, shared } = setUp({ cursorLifetimeMs: 1000 });
    const { subject, ids } = patient(2, ["allergies", "labs"]);
    await catchUp();
    simulator.finishSync({ subject, missingCategories: ["allergies"] });
    simulator.deleteRecord({ subject, category: "allergies", id: ids[0] });
    clock.advance(2000);
    await catchUp();
    expect(copy.rows.size).toBe(4);
    simulator.finishSync({ subject });
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });

  test("ended consent gives access_ended once, and a new consent lists again", async () => {
    const { patient, catchUp, copy, simulator } = setUp();
    const { subject } = patient();
    await catchUp();
    simulator.expireConsent({ subject });
    await catchUp();
    await catchUp();
    simulator.grantConsent({ subject, categories: ["labs"] });
    await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "access_ended", "reset", "upsert"]);
  });

  test("a subject that the user list leaves out is still read, and keeps its records", async () => {
    const { patient, catchUp, copy, simulator, hooks } = setUp();
    const { subject } = patient();
    await catchUp();
    simulator.putRecord({ subject, category: "labs" });
    hooks.rewrite = (body, path) => path === "/users" && body.data.pop();
    await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "upsert"]);
  });

  test.each([
    [401, "invalid_api_key", "api_error"],
    [403, "app_suspended", "feeds_failed"],
    [403, "consent_inactive", "feeds_failed"],
    [410, "gone", "feeds_failed"],
    [404, "not_found", "subject_not_found"],
    [500, "consent_inactive", "feeds_failed"],
  ])("%i %s is the error %s, and no change", async (status, providerCode, code) => {
    const { patient, catchUp, copy, refuse } = setUp();
    patient();
    await catchUp();
    refuse("/records/", status, providerCode);
    expect((await failureOf(catchUp())).code).toBe(code);
    expect(copy.takeTypes()).toEqual(["reset", "upsert"]);
  });

  test("a listing whose second page fails yields nothing, and holds up no other feed", async () => {
    const { patient, catchUp, copy, refuse } = setUp({ maxPageSize: 2 });
    const { subject } = patient(3);
    const other = patient();
    refuse(`${subject}.*cursor=`, 503);
    const error = await failureOf(catchUp({ concurrency: 1 }));
    expect(error.message).toContain(subject);
    expect(error.details?.failures).toMatchObject([{ subject, category: "labs", status: 503 }]);
    expect(copy.changes.map((change) => change.subject)).toEqual([other.subject, other.subject]);
  });

  test("a subject that answers 404 can be forgotten, and the others keep their positions", async () => {
    const { patient, catchUp, copy, refuse, simulator, client, store } = setUp();
    const { subject } = patient();
    patient();
    await catchUp();
    simulator.revokeConsent({ subject });
    refuse(subject, 404);
    await failureOf(catchUp());
    const run = client.catchUp({ store, name: "copy" });
    await expect(run.forget({ subject: undefined as never })).rejects.toMatchObject({
      code: "invalid_option",
    });
    await run.forget({ subject });
    expect(await collect(run)).toEqual([]);
    expect(copy.rows.size).toBe(2);
  });

  test("an API that goes down ends the run early, but many broken feeds do not", async () => {
    const { patient, catchUp, refuse, paths, copy } = setUp({}, { maxRetries: 0 });
    const subjects = Array.from({ length: 100 }, () => patient().subject);
    refuse("/records/|/app", 503);
    expect((await failureOf(catchUp())).code).toBe("api_error");
    expect(paths.length).toBeLessThan(30);
    refuse(subjects.slice(0, 50).join("|"), 503);
    expect((await failureOf(catchUp())).details?.failures).toHaveLength(50);
    expect(copy.rows.size).toBe(50);
  });
});

describe("a subject with several sources, whose snapshot always gets 504", () => {
  function largeChart() {
    const world = setUp();
    const { simulator } = world;
    const { subject, receiptId } = world.patient(1, ["labs", "vitals"]);
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    simulator.grantConsent({ subject, source: "system-b", categories: ["vitals"] });
    simulator.putRecord({ subject, category: "labs" });
    world.refuse("/records$", 504);
    return { ...world, subject, receiptId, second };
  }

  test("is read by its feeds, and loses the records of a receipt that has ended", async () => {
    const { catchUp, copy, shared, simulator, second } = largeChart();
    await catchUp();
    expect(copy.rows.size).toBe(3);
    simulator.revokeConsent(second);
    await catchUp();
    expect([copy.rows.size, copy.rows]).toEqual([2, shared()]);
  });

  test("does not fail for a source that never had records in a partial feed", async () => {
    const { catchUp, copy, simulator, refuse, subject, receiptId } = largeChart();
    simulator.finishSync({ subject, receiptId, missingCategories: ["vitals"] });
    simulator.intercept(undefined);
    await catchUp();
    refuse("/records$", 504);
    await catchUp();
    expect(copy.rows.size).toBe(2);
  });

  test("fails only for a feed whose partial listing may hide that a receipt has ended", async () => {
    const { catchUp, copy, shared, simulator, second, subject, receiptId } = largeChart();
    simulator.finishSync({ subject, receiptId, missingCategories: ["vitals"] });
    for (const _run of [1, 2]) await catchUp();
    simulator.revokeConsent(second);
    for (const _run of [1, 2]) {
      const { details } = await failureOf(catchUp());
      expect([details?.failures, copy.rows.size]).toMatchObject([[{ category: "labs", status: 504 }], 2]);
    }
    simulator.intercept(undefined);
    await catchUp();
    expect([...copy.rows.values()]).toMatchObject([{ source: "system-a" }]);
    simulator.finishSync({ subject });
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });
});

describe("a revoked source's records go, though the listing is partial", () => {
  function partialChart() {
    const world = setUp();
    const { simulator, client, store, copy, hooks } = world;
    const { subject, receiptId } = world.patient();
    const categories = ["labs"];
    hooks.rewrite = (body) => body.meta && Object.assign(body.meta, { syncStatus: "partial" });
    const put = (source: string) => simulator.putRecord({ subject, category: "labs", record: { source } });
    return {
      ...world,
      first: { subject, receiptId },
      put,
      grant: (source: string) => simulator.grantConsent({ subject, source, categories }),
      /** Takes a page and stops, having applied it or not. */
      async breakOff({ applies }: { applies: boolean }) {
        for await (const page of client.catchUp({ store, name: "copy" }).pages()) {
          if (applies) for (const change of page) copy.apply(change);
          break;
        }
      },
    };
  }

  test.each(["reset", "access_ended"])("if the loop stopped at their %s", async (type) => {
    const { catchUp, copy, shared, simulator, first, grant, put, breakOff } = partialChart();
    if (type === "reset") grant("system-b");
    await catchUp();
    simulator.revokeConsent(first);
    for (const _run of [1, 2]) await breakOff({ applies: false });
    grant("system-b");
    put("system-b");
    await catchUp();
    expect(copy.rows).toEqual(shared());
    copy.takeTypes();
    await catchUp();
    expect(copy.takeTypes()).not.toContain("reset");
  });

  test.each([true, false])("if they came in a listing that was broken off (a first: %s)", async (isFirst) => {
    const { catchUp, copy, shared, simulator, grant, put, breakOff } = partialChart();
    if (!isFirst) await catchUp();
    const second = grant("system-b");
    put("system-b");
    await breakOff({ applies: true });
    simulator.revokeConsent(second);
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });

  test("if they came in a page of changes that was broken off, with no snapshot", async () => {
    const { catchUp, copy, shared, simulator, grant, put, breakOff, refuse } = partialChart();
    const second = grant("system-b");
    refuse("/records$", 504);
    await catchUp();
    put("system-b");
    await breakOff({ applies: true });
    simulator.revokeConsent(second);
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });

  test.each(["partial", "complete"])("if the user list left them out of a %s listing", async (syncStatus) => {
    const { catchUp, copy, shared, simulator, first, grant, hooks } = partialChart();
    grant("system-b");
    await catchUp();
    const { rewrite } = hooks;
    hooks.rewrite = (body, path) =>
      path === "/users" ? body.data.pop() : Object.assign(body.meta ?? {}, { syncStatus });
    await catchUp();
    hooks.rewrite = rewrite;
    simulator.revokeConsent(first);
    await catchUp();
    expect(copy.rows).toEqual(shared());
  });
});

describe("odd answers", () => {
  test.for([504, 408, 524])("pages shrink while large ones get %i, and stay small", async (status) => {
    const { patient, catchUp, copy, simulator } = setUp();
    patient(120);
    let refused = 0;
    simulator.intercept(({ url }) => url.includes("limit=100") && ++refused && refusal(status));
    await catchUp();
    expect([copy.rows.size, refused]).toEqual([120, 2]);
  });

  test("odd fields, a new category and a null change cursor pass through", async () => {
    const { patient, catchUp, copy, hooks } = setUp();
    patient(1, ["genomics"]);
    hooks.rewrite = (body, path) => {
      if (path === "/users") Object.assign(body.data[0], { sources: 7, categories: null });
      else if (body.object === "list")
        Object.assign(body, { meta: { changeCursor: null } }).data[0].codes = "odd";
    };
    await catchUp();
    expect(copy.changes[1]).toMatchObject({ category: "genomics", record: { codes: "odd" } });
  });

  test.each([
    { changeType: "merge", record: null },
    { record: undefined },
    { record: "redacted" },
    { recordId: null },
  ])("the change %o is settled by a listing, not taken for a delete", async (odd) => {
    const { patient, catchUp, copy, hooks, simulator, shared } = setUp();
    const { subject, ids } = patient();
    await catchUp();
    simulator.putRecord({ subject, category: "labs", record: { id: ids[0], value: 2 } });
    hooks.rewrite = (body, path) => path.endsWith("/changes") && Object.assign(body.data[0], odd);
    await catchUp();
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "reset", "upsert"]);
    expect(copy.rows).toEqual(shared());
  });

  test("a record or user with no id is reported, and the rest arrive with no reset", async () => {
    const { patient, catchUp, copy, hooks } = setUp();
    patient(2);
    patient();
    hooks.rewrite = (body) => delete body.data[1].id;
    const { details } = await failureOf(catchUp());
    expect(details?.failures).toMatchObject([
      { category: "labs", code: "api_unreadable" },
      { code: "api_unreadable" },
    ]);
    expect(copy.takeTypes()).toEqual(["upsert"]);
  });

  test.each([{ data: null }, { hasMore: undefined }, { hasMore: true }, { hasMore: true, nextCursor: "" }])(
    "the page %o is an error, not an end",
    async (odd) => {
      const { patient, catchUp, copy, hooks } = setUp();
      patient();
      hooks.rewrite = (body, path) => path !== "/users" && Object.assign(body, odd);
      expect((await failureOf(catchUp())).details?.failures).toMatchObject([{ code: "api_unreadable" }]);
      expect(copy.changes).toEqual([]);
    },
  );

  test("no error holds the key or a record", async () => {
    const { patient, catchUp, hooks, simulator } = setUp({ apiKey: "ck_test_MARKER" });
    patient();
    hooks.rewrite = (body, path) => path !== "/users" && Object.assign(body, { hasMore: "MARKER" });
    const unreadable = await failureOf(catchUp());
    simulator.intercept(() =>
      Response.json({ error: { code: "MARKER", message: "MARKER" } }, { status: 400 }),
    );
    expect(inspect([unreadable, await failureOf(catchUp())], { depth: null })).not.toContain("MARKER");
  });
});

describe("rate limits and aborts", () => {
  test.each([
    ["0", 0],
    ["Fri, 01 Jan 2027 00:00:30 GMT", 29_000],
    [undefined, 250],
  ])("Retry-After: %s is honoured", async (value, atLeastMs) => {
    const { patient, catchUp, copy, simulator, clock } = setUp();
    patient();
    const start = clock.now();
    simulator.intercept(
      () =>
        simulator.requestCount() === 2 && refusal(429, "rate_limited", value ? { "retry-after": value } : {}),
    );
    await catchUp();
    expect(copy.rows.size).toBe(1);
    expect(clock.now() - start).toBeGreaterThanOrEqual(atLeastMs);
  });

  test("a wait past the budget ends the run at once, with the time to retry", async () => {
    const { patient, catchUp, refuse, clock, paths } = setUp();
    for (let count = 0; count < 20; count++) patient();
    refuse("/records/", 429, "rate_limited", { "retry-after": "3000000" });
    expect(await failureOf(catchUp())).toMatchObject({
      code: "rate_limited",
      retryAt: new Date(clock.now() + 86_400_000),
    });
    expect(paths.length).toBeLessThanOrEqual(5);
  });

  test("an abort rejects with its reason, and a break stops all requests", async () => {
    const { patient, client, paths } = setUp();
    for (let count = 0; count < 20; count++) patient();
    const controller = new AbortController();
    const aborted = client.catchUp({
      signal: controller.signal,
      onProgress: () => controller.abort("enough"),
    });
    await expect(collect(aborted)).rejects.toBe("enough");
    paths.length = 0;
    for await (const _ of client.catchUp()) break;
    await new Promise((resolve) => setTimeout(resolve, 20));
    expect(paths.length).toBeLessThanOrEqual(5);
  });
});

describe("selections and positions", () => {
  test("runs under one name that select different feeds leave each other alone", async () => {
    const { patient, catchUp, copy, shared, client, store } = setUp();
    const [first, second] = [patient(1, ["labs", "vitals"]), patient()];
    await Promise.all([
      catchUp({ subjects: [` ${first.subject}\n`], categories: ["Labs "] }),
      catchUp({ categories: ["vitals"] }),
      catchUp({ subjects: [second.subject] }),
    ]);
    expect(copy.rows).toEqual(shared());
    expect(copy.takeTypes()).toHaveLength(6);
    await client.catchUp({ store, name: "copy", categories: ["vitals"] }).forget();
    await catchUp();
    expect(copy.changes).toMatchObject([{ type: "reset", category: "vitals" }, { type: "upsert" }]);
  });

  test("a named subject is found without the list; a misspelt subject or category is an error", async () => {
    const { patient, catchUp, copy, hooks } = setUp();
    const { subject } = patient(1, ["genomics"]);
    hooks.rewrite = (body, path) => path === "/users" && body.data.pop();
    await catchUp({ subjects: [] });
    expect(copy.rows.size).toBe(0);
    await catchUp({ subjects: [subject], categories: ["genomics"] });
    expect(copy.rows.size).toBe(1);
    expect((await failureOf(catchUp({ subjects: ["u_typo"] }))).code).toBe("subject_not_found");
    expect((await failureOf(catchUp({ categories: ["lab"] }))).message).toContain('has ["lab"]');
    expect((await failureOf(catchUp({ subjects: subject as never }))).code).toBe("invalid_option");
  });

  test("positions outlive a key and an address, but not its environment, and hold no key", async () => {
    const { patient, catchUp, simulator, store } = setUp();
    patient();
    await catchUp();
    const withKey = (apiKey: string) =>
      finchnodeClient({
        apiKey,
        baseUrl: "http://proxy.test/api/v1/",
        fetch: (url) => simulator.fetch(url, { headers: { authorization: `Bearer ${simulator.apiKey}` } }),
      }).catchUp({ store, name: "copy" });
    expect(await collect(withKey("ck_test_rotated"))).toHaveLength(0);
    expect(await collect(withKey("ck_live_other"))).toHaveLength(2);
    expect(JSON.stringify(await store.listState("", "", 100))).not.toContain("ck_");
  });
});
