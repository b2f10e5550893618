import { describe, expect, test, vi } from "vitest";
import { DAY_MS, failureOf, refusal, setUp } from "../../test/support";
import { type FinchnodeSimulatorOptions, finchnodeEvent } from "../testing";

function setUpMirror(options?: FinchnodeSimulatorOptions) {
  const world = setUp(options);
  const { simulator, clock } = world;
  simulator.deliverTo(() => new Response());
  const mirror = world.mirrorOf();
  return {
    ...world,
    mirror,
    /** The latest event of a type. Nothing reaches the mirror unless a test passes it on. */
    latest: (type: string) =>
      simulator.deliveries.findLast(({ event }) => event.type === type)?.event ?? expect.unreachable(),
    async tell(event: Parameters<typeof mirror.notify>[0]) {
      await mirror.notify(event);
      world.paths.length = 0;
      await mirror.sync();
    },
    /** One pass that is cut short after some requests. */
    passOf(requests: number, answer = (_request) => undefined) {
      const budget = new AbortController();
      const end = simulator.requestCount() + requests;
      simulator.intercept((request) => (simulator.requestCount() > end ? budget.abort() : answer(request)));
      return mirror.sync({ signal: budget.signal });
    },
    after(ms: number) {
      clock.advance(ms);
      return mirror.sync();
    },
  };
}

describe("events", () => {
  test("a burst reads its subject's feeds once, and nothing else", async () => {
    const { patient, mirror, simulator, latest, tell, paths, copy, shared } = setUpMirror();
    const { subject } = patient();
    patient();
    await mirror.sync();
    for (let count = 0; count < 50; count++) {
      simulator.putRecord({ subject, category: "labs" });
      await mirror.notify(latest("records.updated"));
    }
    await tell(latest("records.updated"));
    expect(paths).toEqual([`/users/${subject}/records/labs/changes`]);
    expect(copy.rows).toEqual(shared());
  });

  test.each(["consent.granted", "records.updated"])(
    "%s loads a new subject with no user list",
    async (type) => {
      const { patient, mirror, latest, tell, paths, copy } = setUpMirror({ nullSubjects: true });
      await mirror.sync();
      patient();
      await tell(latest(type));
      expect(copy.rows.size).toBe(1);
      expect(paths).not.toContain("/users");
    },
  );

  test("an old grant after its revocation, and an old revocation after a new grant, follow what is true now", async () => {
    const { patient, mirror, simulator, latest, tell, copy } = setUpMirror();
    const { subject } = patient();
    const oldGrant = latest("consent.granted");
    await mirror.sync();
    simulator.revokeConsent({ subject });
    await tell(oldGrant);
    expect(copy.rows.size).toBe(0);
    simulator.grantConsent({ subject, categories: ["labs"] });
    await tell(latest("consent.granted"));
    await tell(latest("consent.revoked"));
    expect(copy.takeTypes()).toEqual(["reset", "upsert", "access_ended", "reset", "upsert"]);
  });

  test("a revocation whose receipt is still active lists nothing again", async () => {
    const { patient, mirror, tell, paths, latest } = setUpMirror();
    await mirror.sync();
    const { subject, receiptId } = patient();
    await tell(latest("consent.granted"));
    await tell(finchnodeEvent("consent.revoked", { data: { subject, receiptId } }));
    expect(paths).toEqual([`/users/${subject}/records`, `/consents/${receiptId}`]);
  });

  test.each(["its event", "an unrecognized event", "a failing receipt", "the next check"])(
    "a revocation that the user list hides is found by %s",
    async (way) => {
      const { patient, mirror, simulator, latest, tell, copy, after, refuse } = setUpMirror();
      const first = patient();
      const { subject } = first;
      simulator.grantConsent({ subject, categories: ["vitals"] });
      simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
      simulator.putRecord({ subject, category: "labs" });
      await mirror.sync();
      simulator.revokeConsent(first);
      const event = latest("consent.revoked");
      if (way === "a failing receipt") refuse("/consents/", 500);
      if (way === "the next check") await after(300_000);
      else
        await tell(
          way === "an unrecognized event"
            ? ({ type: "unrecognized", id: event.id, payload: event } as never)
            : event,
        );
      expect([...copy.rows.values()]).toMatchObject([{ source: "system-b" }]);
    },
  );

  test("a failing subject holds up no other, and only it is tried again", async () => {
    const { patient, mirror, latest, refuse, copy, after, simulator, paths } = setUpMirror();
    await mirror.sync();
    const { subject } = patient();
    await mirror.notify(latest("records.updated"));
    patient();
    await mirror.notify(latest("records.updated"));
    refuse(subject, 500);
    await failureOf(mirror.sync());
    expect(copy.rows.size).toBe(1);
    simulator.intercept(undefined);
    paths.length = 0;
    await after(5000);
    expect(copy.rows.size).toBe(2);
    expect(paths.filter((path) => !path.includes(subject))).toEqual([]);
  });

  test("other providers' events and unselected subjects' records call for nothing", async () => {
    const source = setUp().client.source({ subjects: ["u_a"] });
    const foreign = [
      { id: "1", type: "page.created", data: { subject: "u_a" } },
      { id: "2", type: "unrecognized", payload: { type: "page.pinned" } },
      finchnodeEvent("records.updated", { data: { subject: "u_b" } }),
      finchnodeEvent("sync.failed", { data: { subject: null } }),
    ];
    for (const event of foreign) expect(await source.tasksFor(event)).toEqual([]);
  });

  test("a revocation whose subject cannot be traced brings the search forward", async () => {
    const { patient, mirror, simulator, tell, copy } = setUpMirror();
    const grant = patient();
    await mirror.sync();
    simulator.revokeConsent(grant);
    await tell(finchnodeEvent("consent.revoked", { data: { subject: null, receiptId: null } }));
    expect(copy.rows.size).toBe(0);
  });
});

describe("deletion requests", () => {
  async function afterDeletion() {
    const world = setUpMirror({ deletionEndsConsent: false });
    const { subject } = world.patient(1, ["labs", "vitals"]);
    await world.mirror.sync();
    world.copy.takeTypes();
    world.simulator.requestDeletion({ subject });
    return { ...world, subject, request: world.latest("deletion.requested") };
  }

  test("one is applied once, and the subject stays out through events, comparisons and a rebuild", async () => {
    const { request, tell, simulator, subject, latest, after, mirror, copy, paths } = await afterDeletion();
    await tell(request);
    simulator.putRecord({ subject, category: "labs" });
    for (const type of ["records.updated", "consent.granted", "deletion.requested"]) await tell(latest(type));
    await after(DAY_MS);
    await mirror.forget();
    await tell(request);
    expect(copy.takeTypes()).toEqual(["deletion_requested"]);
    paths.length = 0;
    await mirror.sync();
    expect(paths).toEqual(["/users"]);
  });

  test("one is applied while the API is down, also when its shape is unrecognized", async () => {
    const { request, tell, refuse, copy } = await afterDeletion();
    refuse("", 503);
    await failureOf(
      tell({ type: "unrecognized", id: request.id, payload: { ...request, createdAt: 5 } } as never),
    );
    expect(copy.takeTypes()).toEqual(["deletion_requested"]);
  });

  test("with no webhooks, a newer receipt loads what it covers, and no more and no longer", async () => {
    const { request, tell, simulator, subject, mirror, copy } = await afterDeletion();
    await tell(request);
    const grant = simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
    simulator.putRecord({ subject, category: "labs" });
    await mirror.sync();
    simulator.putRecord({ subject, category: "labs", record: { source: "system-a" } });
    await mirror.sync();
    expect([...copy.rows.values()]).toMatchObject([{ source: "system-b" }]);
    simulator.revokeConsent(grant);
    await mirror.sync();
    expect(copy.rows.size).toBe(0);
  });

  test("one that arrives after a newer consent is applied, and the subject is loaded again", async () => {
    const { request, tell, simulator, subject, copy } = await afterDeletion();
    simulator.grantConsent({ subject, categories: ["labs"] });
    await tell(request);
    expect(copy.takeTypes()).toEqual(["deletion_requested", "reset", "upsert"]);
  });

  test("an older request that arrives last does not let in a receipt from between the two", async () => {
    const { request, tell, simulator, subject, copy, latest } = await afterDeletion();
    simulator.grantConsent({ subject });
    simulator.requestDeletion({ subject });
    await tell(latest("deletion.requested"));
    await tell(request);
    expect(copy.takeTypes()).toEqual(["deletion_requested", "deletion_requested"]);
  });

  test.each([
    ["the older receipt's", (body, older) => body.id === older && Object.assign(body, { source: null })],
    ["every receipt's", (body) => "signedAt" in body && Object.assign(body, { source: null })],
    [
      "the record's",
      (body) => "category" in body && body.data.map((record) => Object.assign(record, { source: null })),
    ],
  ])("when %s source is null, deleted records stay out under a newer consent", async (_, bend) => {
    const { request, tell, simulator, subject, mirror, copy, hooks } = await afterDeletion();
    await tell(request);
    hooks.rewrite = (body) => bend(body, request.data.receiptId);
    simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
    await mirror.sync();
    expect(copy.takeTypes()).toEqual(["deletion_requested", "reset"]);
  });

  function withoutReceipt(body, id) {
    if (!body.consent) return false;
    body.consent.receiptIds = body.consent.receiptIds.filter((each) => each !== id);
    return true;
  }

  describe.each([{}, { categories: ["labs"] }])("deleted records stay out of %o", (selection) => {
    test.each([
      ["one snapshot omits the old receipt", 1, withoutReceipt],
      [
        "every snapshot omits it and calls itself partial",
        Infinity,
        (body, id) => withoutReceipt(body, id) && Object.assign(body.meta, { syncStatus: "partial" }),
      ],
      [
        "one answer dates it after the request",
        1,
        (body, id) => body.id === id && Object.assign(body, { signedAt: "2028-01-01T00:00:00Z" }),
      ],
    ])("when %s", async (_, times, bend) => {
      const { request, simulator, subject, mirrorOf, copy, hooks, shared } = await afterDeletion();
      const mirror = mirrorOf(selection);
      await mirror.notify(request);
      simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
      simulator.putRecord({ subject, category: "labs" });
      await mirror.sync();
      copy.takeTypes();
      let bent = 0;
      hooks.rewrite = (body) => bent < times && bend(body, request.data.receiptId) && bent++;
      for (const _check of [1, 2, 3]) await mirror.sync();
      expect([bent > 0, copy.takeTypes(), copy.rows]).toEqual([true, [], shared()]);
    });
  });

  test("an older receipt that answers 404 keeps deleted records out, and is reported until it is found", async () => {
    const { request, tell, simulator, subject, mirror, copy, refuse, after } = await afterDeletion();
    await tell(request);
    simulator.grantConsent({ subject, categories: ["labs"], source: "system-b" });
    simulator.putRecord({ subject, category: "labs", record: { source: "system-b" } });
    refuse(`/consents/${request.data.receiptId}`, 404);
    await failureOf(mirror.sync());
    expect([copy.rows.size, (await mirror.status()).failing]).toMatchObject([0, [{ about: { subject } }]]);

    simulator.intercept(undefined);
    await after(300_000);
    expect([...copy.rows.values()]).toMatchObject([{ source: "system-b" }]);
  });

  test("an older receipt is asked for once in a visit", async () => {
    const { request, tell, simulator, subject, paths } = await afterDeletion();
    simulator.grantConsent({ subject, source: "system-b", syncing: true });
    await tell(request);
    expect(paths.filter((path) => path === `/consents/${request.data.receiptId}`)).toHaveLength(1);
  });

  test("once the old receipt has ended, a newer one loads records whatever their source is called", async () => {
    const { request, tell, simulator, subject, mirror, copy, hooks } = await afterDeletion();
    await tell(request);
    simulator.revokeConsent({ subject });
    simulator.grantConsent({ subject, categories: ["labs"] });
    hooks.rewrite = (body) => "signedAt" in body && Object.assign(body, { source: null });
    await mirror.sync();
    expect(copy.rows.size).toBe(1);
  });

  test("a read that is in flight cannot bring the subject back", async () => {
    const { request, mirror, simulator, subject, copy } = await afterDeletion();
    simulator.putRecord({ subject, category: "labs" });
    simulator.intercept(async ({ url }) => {
      if (!url.includes("/labs")) return;
      simulator.intercept(undefined);
      await mirror.notify(request);
      await vi.waitFor(() => expect(copy.rows.size).toBe(0));
    });
    await mirror.sync();
    expect(copy.takeTypes()).toEqual(["deletion_requested"]);
  });

  test("a null subject is found through the receipt, or notify fails", async () => {
    const { patient, mirror, tell, copy } = setUpMirror();
    const { subject, receiptId } = patient();
    await tell(
      finchnodeEvent("deletion.requested", {
        createdAt: "2027-01-02T00:00:00Z",
        data: { subject: null, receiptId },
      }),
    );
    expect(copy.changes).toEqual([
      {
        type: "deletion_requested",
        subject,
        receiptId,
        eventId: expect.any(String),
        occurredAt: "2027-01-02T00:00:00Z",
      },
    ]);
    for (const data of [{ subject: null }, { subject: null, receiptId: "rcpt_NONE" }]) {
      expect((await failureOf(mirror.notify(finchnodeEvent("deletion.requested", { data })))).code).toBe(
        "subject_unknown",
      );
    }
  });
});

describe("absence", () => {
  /** Empties the next answer whose path ends so. */
  function emptyOnce(hooks, ending) {
    hooks.rewrite = (body, path) => {
      if (!path.endsWith(ending)) return;
      Object.assign(body, { data: [], hasMore: false });
      hooks.rewrite = undefined;
    };
  }

  test.each(["/labs", "/users"])("one empty answer to %s deletes nothing", async (ending) => {
    const { patient, mirror, after, hooks, copy } = setUpMirror();
    patient(3);
    await mirror.sync();
    copy.takeTypes();
    emptyOnce(hooks, ending);
    await after(DAY_MS);
    expect([hooks.rewrite, copy.takeTypes()]).toEqual([undefined, []]);
  });

  test("one empty user list is not taken for a finished first load", async () => {
    const { patient, mirror, hooks, copy } = setUpMirror();
    patient();
    emptyOnce(hooks, "/users");
    await mirror.sync();
    expect(copy.rows.size).toBe(1);
  });

  test.each([
    ["the first page of a lone category", ["labs"], "/labs", 1],
    ["a middle page", ["labs", "vitals", "claims"], "/labs", 2],
    ["the last page", ["labs", "vitals", "claims"], "/labs", 3],
    ["the last page of users", ["labs"], "/users", 2],
  ])("a first load loses nothing when %s is wrongly empty", async (_, categories, ending, nth) => {
    const { patient, mirror, hooks, copy, shared } = setUpMirror({ maxPageSize: 2 });
    for (const count of [6, 1, 1]) patient(count, categories);
    let seen = 0;
    hooks.rewrite = (body, path) => {
      const isMeant = path.endsWith(ending) && (ending === "/users" || body.data.length > 1);
      if (isMeant && ++seen === nth) body.data = [];
    };
    await mirror.sync();
    expect([seen >= nth, copy.rows]).toEqual([true, shared()]);
  });

  test("a first load of mostly empty feeds takes one snapshot, and lists each feed once", async () => {
    const { simulator, mirror, paths } = setUpMirror();
    simulator.putRecord({ subject: simulator.grantConsent().subject, category: "labs" });
    await mirror.sync();
    expect(paths.filter((path) => path !== "/users")).toHaveLength(11);
  });

  test("a listing that is read again gives only the rows that differ", async () => {
    const { patient, mirror, after, simulator, copy } = setUpMirror({ cursorLifetimeMs: 1000 });
    const { subject, ids } = patient(5);
    await mirror.sync();
    copy.takeTypes();
    simulator.putRecord({ subject, category: "labs", record: { id: ids[0], value: 2 } });
    simulator.deleteRecord({ subject, category: "labs", id: ids[1] });
    await after(300_000);
    expect(copy.changes).toMatchObject([
      { type: "upsert", id: ids[0], isNew: false, backfill: false },
      { type: "delete", id: ids[1], reason: "missing" },
    ]);
  });

  test("a partial listing in place of a rejected cursor deletes nothing, and is failing until it is whole", async () => {
    const { patient, mirror, after, simulator, copy, shared, clock } = setUpMirror({
      cursorLifetimeMs: 600_000,
    });
    const { subject, ids } = patient(2, ["allergies", "labs"]);
    await mirror.sync();
    const loadedAt = (await mirror.status()).lastCompleteAt;
    simulator.finishSync({ subject, missingCategories: ["allergies"] });
    simulator.deleteRecord({ subject, category: "allergies", id: ids[0] });
    for (const waitMs of [DAY_MS, 700_000]) await failureOf(after(waitMs));
    expect(copy.rows.size).toBe(4);
    expect(await mirror.status()).toMatchObject({
      lastCompleteAt: loadedAt,
      failing: [{ code: "listing_incomplete", about: { subject, category: "allergies" } }],
    });
    simulator.finishSync({ subject });
    await after(300_000);
    expect(copy.rows).toEqual(shared());
    expect((await mirror.status()).lastCompleteAt).toEqual(new Date(clock.now()));
  });

  test("forgetting the subject settles a feed that stays partial", async () => {
    const { patient, mirror, after, simulator, copy, tell } = setUpMirror({ cursorLifetimeMs: 1000 });
    const { subject, ids } = patient(2, ["labs", "claims"]);
    simulator.finishSync({ subject, missingCategories: ["claims"] });
    await mirror.sync();
    simulator.deleteRecord({ subject, category: "labs", id: ids[0] });
    await failureOf(after(300_000));
    await tell({ type: "forget_subject", subject });
    await after(300_000);
    expect([copy.rows.size, (await mirror.status()).failing]).toEqual([1, []]);
  });

  test("a delete that the change feed tells of is no error, though listings are partial", async () => {
    const { patient, mirror, simulator, tell, latest, copy, errors } = setUpMirror();
    const { subject, ids } = patient(2, ["labs", "claims"]);
    simulator.finishSync({ subject, missingCategories: ["claims"] });
    await mirror.sync();
    simulator.deleteRecord({ subject, category: "labs", id: ids[0] });
    await tell(latest("records.updated"));
    expect([copy.changes.at(-1), errors]).toMatchObject([{ id: ids[0], reason: "deleted" }, []]);
  });

  test.each(["not_started", "syncing", "failed", "reauthorization_required"])(
    "an empty listing whose sync is %s deletes nothing",
    async (syncStatus) => {
      const { patient, mirror, after, hooks, copy, errors } = setUpMirror();
      patient(2);
      await mirror.sync();
      hooks.rewrite = (body, path) => {
        if (path.endsWith("/labs")) Object.assign(body, { data: [], meta: { ...body.meta, syncStatus } });
      };
      await after(DAY_MS);
      expect([copy.rows.size, errors]).toMatchObject([2, [{ code: "listing_incomplete" }]]);
    },
  );

  test("a chart whose snapshot always gets 504 is read by its feeds, and still loses a revoked source", async () => {
    const { patient, mirror, after, simulator, refuse, copy, shared, errors } = setUpMirror();
    const { subject } = patient(2, ["labs", "vitals", "claims"]);
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    simulator.grantConsent({ subject, source: "system-b", categories: ["vitals"] });
    simulator.putRecord({ subject, category: "labs", record: { source: "system-b" } });
    refuse("/records$", 504);
    await mirror.sync();
    expect([copy.rows.size, errors]).toMatchObject([7, [{ status: 504 }]]);
    simulator.revokeConsent(second);
    await after(300_000);
    expect([copy.rows.size, copy.rows]).toEqual([6, shared()]);
  });

  test("a revoked source's records go even while listings are partial, and the hidden ones stay", async () => {
    const { patient, mirror, simulator, copy, tell, latest } = setUpMirror();
    const { subject, receiptId } = patient(1, ["allergies", "labs"]);
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["allergies"] });
    const { id } = simulator.putRecord({ subject, category: "allergies" });
    await mirror.sync();
    copy.takeTypes();
    simulator.finishSync({ subject, receiptId, missingCategories: ["allergies"] });
    simulator.revokeConsent(second);
    await tell(latest("consent.revoked"));
    expect(copy.changes).toMatchObject([
      { type: "delete", id, reason: "access_ended", receiptId: second.receiptId },
    ]);
  });
});

describe("a revoked source's records go while another category is missing for good", () => {
  async function twoSources() {
    const world = setUpMirror();
    const { simulator } = world;
    const { subject, receiptId } = world.patient(1, ["labs", "claims", "allergies"]);
    simulator.finishSync({ subject, receiptId, missingCategories: ["allergies"] });
    await world.mirror.sync();
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    simulator.grantConsent({ subject, source: "system-b", categories: ["claims"] });
    const { id } = simulator.putRecord({ subject, category: "labs" });
    await world.mirror.sync();
    return { ...world, second, holdsIt: () => world.copy.rows.has(`${subject}/labs/${id}`) };
  }

  test("after a rebuild", async () => {
    const { mirror, simulator, second, holdsIt } = await twoSources();
    await mirror.forget();
    simulator.revokeConsent(second);
    await mirror.sync();
    expect(holdsIt()).toBe(false);
  });

  test.each([{ categories: ["claims"] }, { subjects: [] }])("after a change to %o", async (selection) => {
    const { mirrorOf, simulator, second, holdsIt, latest, copy, errors } = await twoSources();
    const narrow = mirrorOf(selection);
    await narrow.sync();
    simulator.revokeConsent(second);
    await narrow.notify(latest("consent.revoked"));
    await narrow.sync();
    expect([holdsIt(), copy.rows.size, errors]).toEqual([false, 2, []]);
  });

  test.each([{}, { categories: ["claims"] }])(
    "or, if no receipt names its source, the feed is failing (%o)",
    async (selection) => {
      const { mirrorOf, simulator, second, holdsIt, latest, hooks } = await twoSources();
      const mirror = mirrorOf(selection);
      hooks.rewrite = (body) => {
        for (const receipt of body.consent?.receipts ?? []) receipt.source = null;
      };
      simulator.revokeConsent(second);
      await mirror.notify(latest("consent.revoked"));
      await failureOf(mirror.sync());
      expect([holdsIt(), (await mirror.status()).failing]).toMatchObject([
        true,
        [{ code: "listing_incomplete", about: { category: "labs" } }],
      ]);
    },
  );

  test("when its consent began and ended before one listing was finished", async () => {
    const { patient, mirror, simulator, copy, refuse, tell, latest } = setUpMirror({ maxPageSize: 2 });
    const { subject } = patient(1, ["labs", "claims"]);
    simulator.finishSync({ subject, missingCategories: ["claims"] });
    await mirror.sync();
    for (const _record of [1, 2])
      simulator.putRecord({ subject, category: "labs", record: { source: "system-b" } });
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    refuse("/labs\\?.*cursor=", 500);
    await failureOf(mirror.sync());
    expect(copy.rows.size).toBeGreaterThan(1);
    simulator.intercept(undefined);
    simulator.revokeConsent(second);
    await tell(latest("consent.revoked"));
    expect(copy.rows.size).toBe(1);
  });
});

describe("selections and addresses", () => {
  test.each([{ subjects: ["u_other"] }, { categories: ["vitals"] }])(
    "after a change to %o, a revocation still reaches apply, with its event or without",
    async (selection) => {
      const { patient, mirror, mirrorOf, simulator, latest, copy, clock } = setUpMirror();
      simulator.grantConsent({ subject: "u_other", categories: ["vitals"] });
      const [told, untold] = [patient(), patient()];
      await mirror.sync();
      const narrow = mirrorOf(selection);
      await narrow.sync();
      simulator.revokeConsent(told);
      await narrow.notify(latest("consent.revoked"));
      await narrow.sync();
      expect(copy.rows.size).toBe(1);
      simulator.revokeConsent(untold);
      clock.advance(300_000);
      await narrow.sync();
      expect(copy.rows.size).toBe(0);
    },
  );

  test("a deletion request for a subject outside the selection is applied, and binds when they join it", async () => {
    const { patient, mirror, mirrorOf, simulator, latest, copy } = setUpMirror({
      deletionEndsConsent: false,
    });
    const { subject } = patient();
    const narrow = mirrorOf({ subjects: [] });
    simulator.requestDeletion({ subject });
    await narrow.notify(latest("deletion.requested"));
    await narrow.sync();
    await mirror.sync();
    expect(copy.takeTypes()).toEqual(["deletion_requested"]);
  });

  test("a wider selection is not called complete until it has been loaded", async () => {
    const { patient, mirror, mirrorOf, passOf, copy } = setUpMirror();
    patient(1, ["labs", "vitals"]);
    await mirrorOf({ categories: ["labs"] }).sync();
    expect((await mirror.status()).lastCompleteAt).toBeUndefined();
    await passOf(1);
    expect([copy.rows.size, (await mirror.status()).lastCompleteAt]).toEqual([1, undefined]);
    await mirror.sync();
    expect([copy.rows.size, (await mirror.status()).lastCompleteAt]).toEqual([2, expect.any(Date)]);
  });

  test("a snapshot asks only for the selected categories, also of a subject who shares some of them", async () => {
    const { patient, mirrorOf, simulator, latest, copy } = setUpMirror();
    const mirror = mirrorOf({ categories: ["labs", "claims"] });
    await mirror.sync();
    patient(1, ["labs", "vitals"]);
    const asked = [];
    simulator.intercept(({ url }) => {
      const { pathname, searchParams } = new URL(url);
      if (pathname.endsWith("/records")) asked.push(searchParams.get("categories"));
    });
    await mirror.notify(latest("consent.granted"));
    await mirror.sync();
    expect([asked, copy.rows.size]).toEqual([["labs,claims", "labs", "claims"], 1]);
  });

  test("at a new address a revoked subject goes, and a deleted one stays out", async () => {
    const { patient, mirror, mirrorOf, simulator, latest, tell, copy } = setUpMirror({
      deletionEndsConsent: false,
    });
    const [revoked, deleted] = [patient(), patient(), patient()];
    await mirror.sync();
    simulator.requestDeletion({ subject: deleted.subject });
    await tell(latest("deletion.requested"));
    simulator.revokeConsent(revoked);
    copy.takeTypes();
    await mirrorOf({}, DAY_MS, { baseUrl: "http://proxy.test/api/v1" }).sync();
    expect([copy.takeTypes(), copy.rows.size]).toEqual([["access_ended"], 1]);
  });

  test("with a key function that throws, status, forget and a deletion request all work", async () => {
    const { patient, mirror, mirrorOf, simulator, latest, copy, store } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    const apiKey = vi.fn(() => Promise.reject(new Error("Offboarded")));
    const offboarded = mirrorOf({}, DAY_MS, { apiKey });
    expect((await offboarded.status()).lastCompleteAt).toBeInstanceOf(Date);
    await offboarded.forget();
    expect(apiKey).not.toHaveBeenCalled();
    simulator.requestDeletion({ subject });
    await offboarded.notify(latest("deletion.requested"));
    expect((await failureOf(offboarded.sync())).code).toBe("invalid_token");
    expect(copy.rows.size).toBe(0);
    await offboarded.forget({ everything: true });
    expect(await store.listState("", "", 10)).toEqual([]);
  });

  test("a rebuild into a table that was not emptied leaves no orphans", async () => {
    const { patient, mirror, simulator, copy, shared } = setUpMirror();
    const [revoked, { subject, ids }] = [patient(), patient(2)];
    await mirror.sync();
    simulator.revokeConsent(revoked);
    simulator.deleteRecord({ subject, category: "labs", id: ids[0] });
    await mirror.forget();
    copy.takeTypes();
    await mirror.sync();
    expect(copy.rows).toEqual(shared());
    expect(copy.changes).toContainEqual(expect.objectContaining({ id: ids[1], backfill: true }));
  });
});

describe("a change that apply refuses", () => {
  test("holds back only its feed, which keeps its order, and is named", async () => {
    const { patient, mirror, after, simulator, copy, hooks, errors, shared } = setUpMirror();
    const { subject } = patient(1, ["labs", "vitals"]);
    await mirror.sync();
    const loadedAt = (await mirror.status()).lastCompleteAt;
    const failure = new Error("private");
    const [{ id }] = ["labs", "labs", "vitals"].map((category) => simulator.putRecord({ subject, category }));
    hooks.beforeApply = (changes) => {
      if (changes.some((change) => "id" in change && change.id === id)) throw failure;
    };
    await expect(after(300_000)).rejects.toBe(failure);
    expect(copy.rows.size).toBe(3);
    expect(errors).toMatchObject([{ code: "change_refused", message: expect.stringContaining(subject) }]);
    expect(await mirror.status()).toMatchObject({
      lastCompleteAt: loadedAt,
      failing: [{ about: { subject, category: "labs" }, code: "change_refused", attempts: 1 }],
    });
    hooks.beforeApply = undefined;
    await after(2000);
    expect(copy.rows).toEqual(shared());
    expect((await mirror.status()).failing).toEqual([]);
  });

  test("does not keep a revoked source's records in its feed", async () => {
    const { patient, mirror, simulator, hooks, latest, tell, after, copy, shared } = setUpMirror({
      maxPageSize: 1,
    });
    const { subject } = patient();
    const second = simulator.grantConsent({ subject, source: "system-b", categories: ["labs"] });
    const put = (source) => simulator.putRecord({ subject, category: "labs", record: { source } }).id;
    const revoked = put("system-b");
    await mirror.sync();
    const refused = put("system-a");
    hooks.beforeApply = (changes) => {
      if (changes.some(({ id }) => id === refused)) throw new Error("Too long");
    };
    await failureOf(tell(latest("records.updated")));
    copy.takeTypes();
    simulator.revokeConsent(second);
    await tell(latest("consent.revoked"));
    expect(copy.changes).toMatchObject([{ type: "delete", id: revoked, reason: "access_ended" }]);
    expect((await mirror.status()).oldestDeletionMs).toBeUndefined();
    hooks.beforeApply = undefined;
    await after(60_000);
    expect(copy.rows).toEqual(shared());
  });

  test("one subject's refused deletion holds up no other's, loads nothing more, and shows its age", async () => {
    const { patient, mirror, after, simulator, copy, hooks, latest } = setUpMirror({
      deletionEndsConsent: false,
    });
    const [stuck, other] = [patient(), patient()];
    await mirror.sync();
    const loadedAt = (await mirror.status()).lastCompleteAt;
    for (const { subject } of [stuck, other]) {
      simulator.requestDeletion({ subject });
      await mirror.notify(latest("deletion.requested"));
    }
    expect((await mirror.status()).oldestDeletionMs).toBe(1);
    simulator.putRecord({ subject: stuck.subject, category: "labs" });
    hooks.beforeApply = ([change]) => {
      if (change.subject === stuck.subject && change.type !== "upsert") throw new Error("A foreign key");
    };
    await failureOf(after(600_000));
    expect([...copy.rows.keys()]).toEqual([`${stuck.subject}/labs/${stuck.ids[0]}`]);
    const status = await mirror.status();
    expect(status).toMatchObject({ lastCompleteAt: loadedAt, oldestDeletionMs: 600_001 });
    expect(status.failing[0].about).toEqual({ subject: stuck.subject });
  });

  test("what was read while a deletion was refused is not claimed once the deletion has dropped it", async () => {
    const { patient, mirror, after, passOf, simulator, clock, copy, shared, hooks, latest } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    const loadedAt = (await mirror.status()).lastCompleteAt;
    simulator.requestDeletion({ subject });
    await mirror.notify(latest("deletion.requested"));
    simulator.grantConsent({ subject, categories: ["labs"] });
    hooks.beforeApply = ([change]) => {
      if (change.type === "deletion_requested") throw new Error("A foreign key");
    };
    await failureOf(after(600_000));
    hooks.beforeApply = undefined;
    clock.advance(10_000);
    await passOf(0);
    expect([copy.rows.size, (await mirror.status()).lastCompleteAt]).toEqual([0, loadedAt]);

    simulator.intercept(undefined);
    await after(300_000);
    expect([copy.rows, (await mirror.status()).lastCompleteAt]).toEqual([shared(), new Date(clock.now())]);
  });
});

describe("changes explain themselves", () => {
  const news = (copy) => copy.changes.flatMap(({ id, isNew, backfill }) => (isNew && !backfill ? id : []));

  test.each([{ categories: ["labs"] }, {}])(
    "history is backfill until its sync has ended (%o)",
    async (grant) => {
      const { mirror, simulator, tell, latest, copy, clock } = setUpMirror();
      const { subject } = simulator.grantConsent({ ...grant, syncing: true });
      const put = (record = {}) => simulator.putRecord({ subject, category: "labs", record }).id;
      await mirror.sync();
      put();
      await tell(latest("records.updated"));
      const last = put();
      simulator.finishSync({ subject });
      clock.advance(1000);
      const first = put();
      await mirror.notify(latest("sync.completed"));
      await tell(latest("records.updated"));
      put({ id: last, value: "amended" });
      const second = put();
      await tell(latest("records.updated"));
      expect([copy.rows.size, news(copy)]).toEqual([4, [first, second]]);
    },
  );

  test("a newly shared source's records are backfill, while the first source's new ones are not", async () => {
    const { patient, mirror, simulator, tell, latest, copy } = setUpMirror();
    const { subject } = patient();
    const put = (source) => simulator.putRecord({ subject, category: "labs", record: { source } }).id;
    await mirror.sync();
    put("system-b");
    simulator.grantConsent({ subject, source: "system-b", syncing: true });
    const first = put("system-a");
    await tell(latest("consent.granted"));
    put("system-b");
    const second = put("system-a");
    await tell(latest("records.updated"));
    expect([copy.rows.size, news(copy)]).toEqual([5, [first, second]]);
  });

  test.each([true, false])(
    "what a deletion request barred is history when it is let in (cursors survive: %s)",
    async (cursorsSurviveConsent) => {
      const world = setUpMirror({ deletionEndsConsent: false, cursorsSurviveConsent });
      const { patient, mirror, simulator, tell, latest, copy, clock } = world;
      const { subject } = patient(2);
      const grant = (source) => {
        clock.advance(1000);
        simulator.grantConsent({ subject, source, categories: ["labs"] });
        return tell(latest("consent.granted"));
      };
      await mirror.sync();
      simulator.requestDeletion({ subject });
      await tell(latest("deletion.requested"));
      await grant("system-b");
      const { id } = simulator.putRecord({ subject, category: "labs", record: { source: "system-b" } });
      await grant("system-a");
      expect([copy.rows.size, news(copy)]).toEqual([3, [id]]);
    },
  );

  test("a source that lacks another category for good does not make every record backfill", async () => {
    const { patient, mirror, simulator, tell, latest, copy } = setUpMirror();
    const { subject } = patient(1, ["labs", "vitals", "claims"]);
    simulator.finishSync({ subject, missingCategories: ["claims"] });
    await mirror.sync();
    await mirror.sync();
    const { id } = simulator.putRecord({ subject, category: "labs" });
    await tell(latest("records.updated"));
    expect(news(copy)).toEqual([id]);
  });

  test("while one source lacks a category, another's new records are news, and its own late ones are not", async () => {
    const { mirror, simulator, tell, latest, copy } = setUpMirror();
    const first = simulator.grantConsent({ categories: ["labs"], syncing: true });
    const { subject } = first;
    const { receiptId } = simulator.grantConsent({ subject, source: "system-b", syncing: true });
    const put = (source) => simulator.putRecord({ subject, category: "labs", record: { source } }).id;
    await mirror.sync();
    put("system-a");
    simulator.finishSync({ subject, receiptId: first.receiptId });
    simulator.finishSync({ subject, receiptId, missingCategories: ["labs"] });
    await tell(latest("sync.partial"));
    const fresh = [put("system-a")];
    put("system-b");
    await tell(latest("records.updated"));
    put("system-b");
    simulator.finishSync({ subject, receiptId });
    await tell(latest("sync.completed"));
    fresh.push(put("system-b"));
    await tell(latest("records.updated"));
    expect([copy.rows.size, news(copy)]).toEqual([5, fresh]);
  });

  test("a record that only a comparison finds is history, and one that arrives during it is not", async () => {
    const { patient, mirror, simulator, hooks, after, copy } = setUpMirror({ maxPageSize: 2 });
    const { subject } = patient(3);
    hooks.rewrite = (body, path) => path.endsWith("/labs") && Object.assign(body, { hasMore: false });
    await mirror.sync();
    const fresh = [];
    hooks.rewrite = (body, path) => {
      if (path.endsWith("/labs") && body.hasMore)
        fresh.push(simulator.putRecord({ subject, category: "labs" }).id);
    };
    await after(DAY_MS);
    expect([copy.rows.size, news(copy)]).toEqual([4, fresh]);
  });

  test.each([true, false])(
    "what arrived while consent had lapsed is history (the old receipt is known: %s)",
    async (isKnown) => {
      const { patient, mirror, simulator, tell, latest, copy } = setUpMirror();
      const { subject } = patient();
      const put = () => simulator.putRecord({ subject, category: "labs" }).id;
      if (isKnown) await mirror.notify(latest("consent.granted"));
      await mirror.sync();
      simulator.expireConsent({ subject });
      put();
      simulator.grantConsent({ subject, categories: ["labs"] });
      await tell(latest("consent.granted"));
      // This one overlaps the consent before it, so nothing has lapsed.
      const fresh = put();
      simulator.grantConsent({ subject, categories: ["labs"] });
      await tell(latest("consent.granted"));
      expect([copy.rows.size, news(copy)]).toEqual([3, [fresh]]);
    },
  );

  test("ended access names its event, receipt and time", async () => {
    const { patient, mirror, simulator, tell, latest, copy } = setUpMirror();
    const { subject, receiptId } = patient();
    await mirror.sync();
    simulator.revokeConsent({ subject });
    const event = latest("consent.revoked");
    await tell(event);
    const cause = { receiptId, eventId: event.id, occurredAt: event.createdAt };
    expect(copy.changes.at(-1)).toEqual({ type: "access_ended", subject, category: "labs", ...cause });
  });
});

describe("the rate limit", () => {
  test("a Retry-After ends sync at once, no replica asks before it, and deletions go on", async () => {
    const { patient, mirror, mirrorOf, simulator, refuse, paths, clock, latest, copy } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    refuse("", 429, "rate_limited", { "retry-after": "60" });
    const nextDueAt = new Date(clock.now() + 60_000);
    expect(await mirror.sync()).toEqual({ outcome: "rate_limited", applied: 0, nextDueAt });
    simulator.intercept(undefined);
    paths.length = 0;
    simulator.requestDeletion({ subject });
    await mirror.notify(latest("deletion.requested"));
    expect(await mirrorOf().sync()).toEqual({ outcome: "rate_limited", applied: 1, nextDueAt });
    expect([paths, copy.rows.size]).toEqual([[], 0]);
    clock.advance(60_000);
    expect((await mirrorOf().sync()).outcome).toBe("complete");
  });

  test("a load leaves a fifth of every minute to the application", async () => {
    const { patient, mirror, simulator, clock, copy } = setUpMirror({ requestsPerMinute: 100 });
    for (let count = 0; count < 300; count++) patient();
    const perMinute = new Map();
    let windowAt = -Infinity;
    simulator.intercept(() => {
      if (clock.now() >= windowAt + 60_000) windowAt = clock.now();
      perMinute.set(windowAt, (perMinute.get(windowAt) ?? 0) + 1);
    });
    await mirror.sync();
    expect(copy.rows.size).toBe(300);
    expect(Math.max(...perMinute.values())).toSatisfy((most) => most > 75 && most <= 80);
  });

  test("a deletion, a revocation and an event each go ahead of a load, whose progress shows", async () => {
    const { patient, mirror, simulator, passOf, latest, copy } = setUpMirror();
    const [first, second, third] = Array.from({ length: 60 }, () => patient());
    await passOf(20);
    expect((await mirror.status()).load).toMatchObject({
      changes: copy.takeTypes().length,
      readsLeft: 60 - copy.rows.size,
    });
    const { id } = simulator.putRecord({ subject: third.subject, category: "labs" });
    await mirror.notify(latest("records.updated"));
    simulator.revokeConsent({ subject: second.subject });
    await mirror.notify(latest("consent.revoked"));
    simulator.requestDeletion({ subject: first.subject });
    await mirror.notify(latest("deletion.requested"));
    await passOf(12);
    expect(copy.changes[0]).toMatchObject({ type: "deletion_requested" });
    expect(copy.changes).toContainEqual(expect.objectContaining({ type: "access_ended" }));
    expect(copy.changes).toContainEqual(expect.objectContaining({ id }));
    expect(copy.rows.size).toBeLessThan(40);
  });

  test("many deletions go ahead of a backlog of events, and revocations go on when those have used the limit", async () => {
    const { patient, mirror, simulator, latest, clock, copy } = setUpMirror({ requestsPerMinute: 100 });
    const subjects = Array.from({ length: 120 }, () => patient().subject);
    await mirror.sync({ budgetMs: 600_000 });
    clock.advance(60_000);
    const addLab = (who) => simulator.putRecord({ ...who, category: "labs" });
    async function announce(some, act, type) {
      for (const subject of some) {
        act({ subject });
        await mirror.notify(latest(type));
      }
      copy.takeTypes();
    }
    await announce(subjects.slice(0, 100), addLab, "records.updated");
    await announce(subjects.slice(100, 115), simulator.requestDeletion, "deletion.requested");
    expect((await mirror.sync({ budgetMs: 20_000 })).outcome).toBe("rate_limited");
    expect(copy.takeTypes().slice(0, 15)).toEqual(Array(15).fill("deletion_requested"));
    await announce(subjects.slice(115), simulator.revokeConsent, "consent.revoked");
    await mirror.sync({ budgetMs: 20_000 });
    expect(copy.takeTypes()).toEqual(Array(5).fill("access_ended"));
  });

  test("a large source is checked by snapshots, and a change that they hide is still found before it is vouched for", async () => {
    const { mirror, simulator, hooks, paths, after, copy, clock } = setUpMirror({ requestsPerMinute: 40 });
    const [{ subject }] = Array.from({ length: 30 }, () => simulator.grantConsent());
    hooks.rewrite = (body, path) => path.endsWith("/records") && Object.assign(body, { data: {} });
    await mirror.sync();
    simulator.putRecord({ subject, category: "vitals" });
    const changedAt = clock.now();
    for (let checks = 0; (await mirror.status()).lastCompleteAt <= changedAt; checks++) {
      expect(checks).toBeLessThan(25);
      paths.length = 0;
      await after(300_000);
      expect(paths.length).toBeLessThan(70);
    }
    expect(copy.rows.size).toBe(1);
  });
});

describe("long and failing passes", () => {
  test("every task resumes, the user list too, with little work repeated", async () => {
    const { patient, passOf, copy, shared, simulator, clock } = setUpMirror({ maxPageSize: 5 });
    const subjects = Array.from({ length: 100 }, () => patient().subject);
    for (const waitMs of [0, 300_000, DAY_MS]) {
      clock.advance(waitMs);
      simulator.putRecord({ subject: subjects[99] as string, category: "labs" });
      let passes = 1;
      while ((await passOf(15)).outcome !== "complete") expect(++passes).toBeLessThan(30);
      expect(passes).toBeGreaterThan(7);
      expect(copy.rows).toEqual(shared());
    }
  });

  test("a wake-up for more feeds than a pass has time for is finished over several", async () => {
    const { patient, passOf, mirror, latest, copy } = setUpMirror();
    await mirror.sync();
    patient(1, [
      "labs",
      "vitals",
      "claims",
      "allergies",
      "documents",
      "encounters",
      "conditions",
      "medications",
    ]);
    await mirror.notify(latest("consent.granted"));
    for (let passes = 1; (await passOf(5)).outcome !== "complete"; passes++) expect(passes).toBeLessThan(8);
    expect(copy.rows.size).toBe(8);
  });

  test.each(["history is arriving", "a deletion request binds"])(
    "a subject with more receipts than a pass has time for is visited over several, while %s",
    async (reason) => {
      const { patient, passOf, mirror, latest, simulator, copy, shared, store } = setUpMirror();
      const { subject } = patient();
      await mirror.sync();
      if (reason === "a deletion request binds") {
        simulator.requestDeletion({ subject });
        await mirror.notify(latest("deletion.requested"));
      }
      for (let count = 0; count < 12; count++) {
        const source = `system-${count}`;
        simulator.grantConsent({
          subject,
          source,
          categories: ["labs"],
          syncing: reason === "history is arriving",
        });
        simulator.putRecord({ subject, category: "labs", record: { source } });
      }
      await mirror.notify(latest("consent.granted"));
      for (let passes = 1; (await passOf(5)).outcome !== "complete"; passes++)
        expect(passes).toBeLessThan(30);
      expect(copy.rows).toEqual(shared());
      expect(JSON.stringify(await store.listState("", "", 1000))).not.toContain("signedAt");
    },
  );

  test("receipts that answer 404 do not keep a visit from ending", async () => {
    const { patient, passOf, mirror, latest, simulator, copy, shared } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    for (let count = 0; count < 12; count++) {
      const source = `system-${count}`;
      simulator.grantConsent({ subject, source, categories: ["labs"], syncing: true });
      simulator.putRecord({ subject, category: "labs", record: { source } });
    }
    await mirror.notify(latest("consent.granted"));
    const noReceipts = ({ url }) => url.includes("/consents/") && refusal(404);
    for (let passes = 1; (await passOf(5, noReceipts)).outcome !== "complete"; passes++)
      expect(passes).toBeLessThan(30);
    expect(copy.rows).toEqual(shared());
  });

  test("the end of a sync is not judged by a receipt that a stopped visit read before it", async () => {
    const { patient, passOf, mirror, latest, simulator, paths, tell } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    const grants = ["a", "b", "c", "d", "e"].map((source) =>
      simulator.grantConsent({ subject, source, syncing: true }),
    );
    await tell(latest("consent.granted"));
    simulator.finishSync({ subject, receiptId: grants[4].receiptId });
    await mirror.notify(latest("sync.completed"));
    paths.length = 0;
    await passOf(4);
    expect(paths).toContain(`/consents/${grants[0].receiptId}`);
    simulator.intercept(undefined);
    simulator.finishSync({ subject, receiptId: grants[0].receiptId });
    await tell(latest("sync.completed"));
    expect(paths).toContain(`/consents/${grants[0].receiptId}`);
  });

  test("a listing that is longer than any call is finished over several", async () => {
    const { patient, passOf, copy, shared } = setUpMirror({ maxPageSize: 1 });
    patient(30, ["labs", "vitals", "claims", "allergies"]);
    patient(8);
    for (let calls = 1; (await passOf(10)).outcome !== "complete"; calls++) expect(calls).toBeLessThan(30);
    expect(copy.rows).toEqual(shared());
  });

  test("a saved user-list cursor that has expired starts the list again", async () => {
    const { patient, passOf, clock, copy } = setUpMirror({ maxPageSize: 1, cursorLifetimeMs: 1000 });
    for (let count = 0; count < 5; count++) patient();
    await passOf(2);
    clock.advance(2000);
    await passOf(100);
    expect(copy.rows.size).toBe(5);
  });

  test("a comparison applies nothing unchanged; stuck on one feed, it lists the others again only after a day", async () => {
    const { patient, mirror, after, refuse, paths, copy } = setUpMirror();
    const [broken, sound] = [patient(), patient()];
    await mirror.sync();
    copy.takeTypes();
    refuse(broken.subject, 500);
    paths.length = 0;
    const listings = () => paths.filter((path) => path === `/users/${sound.subject}/records/labs`).length;
    for (const waitMs of [DAY_MS, 600_000, 600_000]) await failureOf(after(waitMs));
    expect(listings()).toBe(1);
    for (const waitMs of [DAY_MS, 600_000]) await failureOf(after(waitMs));
    expect(listings()).toBe(2);
    expect(copy.takeTypes()).toEqual([]);
  });

  test("a subject that answers 404 keeps its records until the mirror is told to forget it", async () => {
    const { patient, mirror, after, simulator, tell, copy } = setUpMirror();
    const { subject } = patient();
    await mirror.sync();
    simulator.revokeConsent({ subject });
    simulator.intercept(({ url }) => url.includes(subject) && refusal(404));
    expect((await failureOf(after(DAY_MS))).code).toBe("subject_not_found");
    expect(copy.rows.size).toBe(1);
    await tell({ type: "forget_subject", subject });
    expect((await after(600_000)).outcome).toBe("complete");
    expect(copy.rows.size).toBe(0);
  });
});
