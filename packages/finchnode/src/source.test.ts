import { describe, expect, test } from "vitest";
import { DAY_MS, failureOf, refusal, setUp } from "../test/support";
import { type FinchnodeSimulatorOptions, finchnodeEvent } from "./testing";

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
    passOf(requests: number) {
      const budget = new AbortController();
      const end = simulator.requestCount() + requests;
      simulator.intercept(() => simulator.requestCount() > end && budget.abort());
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
    const { patient, mirror, tell, paths } = setUpMirror();
    const { subject, receiptId } = patient();
    await mirror.sync();
    await tell(finchnodeEvent("consent.revoked", { data: { subject, receiptId } }));
    expect(paths).toEqual([`/consents/${receiptId}`, `/users/${subject}/records/labs/changes`]);
  });

  test.each(["its event", "an unrecognized event", "a failing receipt", "a comparison"])(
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
      await mirror.sync();
      expect(copy.rows.size).toBe(2);
      const event = latest("consent.revoked");
      if (way === "a failing receipt") refuse("/consents/", 500);
      if (way === "a comparison") await after(DAY_MS);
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

  test("other providers' events and unselected subjects call for nothing; an untraceable consent for a comparison", async () => {
    const source = setUp().client.source({ subjects: ["u_a"] });
    const foreign = [
      { id: "1", type: "page.created", data: { subject: "u_a" } },
      { id: "2", type: "unrecognized", payload: { type: "page.pinned" } },
      finchnodeEvent("deletion.requested", { data: { subject: "u_b" } }),
      finchnodeEvent("sync.failed", { data: { subject: null } }),
    ];
    for (const event of foreign) expect(await source.wakesFor(event)).toEqual([]);
    expect(
      await source.wakesFor(finchnodeEvent("consent.revoked", { data: { subject: null } })),
    ).toMatchObject([{ compare: true }]);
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

  test("a null subject is found through the receipt, or notify fails", async () => {
    const { patient, mirror, tell, copy } = setUpMirror();
    const { subject, receiptId } = patient();
    await tell(
      finchnodeEvent("deletion.requested", {
        createdAt: "2027-01-02T00:00:00Z",
        data: { subject: null, receiptId },
      }),
    );
    expect(copy.changes).toEqual([{ type: "deletion_requested", subject }]);
    for (const data of [{ subject: null }, { subject: null, receiptId: "rcpt_NONE" }]) {
      expect((await failureOf(mirror.notify(finchnodeEvent("deletion.requested", { data })))).code).toBe(
        "subject_unknown",
      );
    }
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

  test("listings that fit no pass are reported, and starve no other feed", async () => {
    const { patient, passOf, copy, mirror, simulator, shared } = setUpMirror({ maxPageSize: 1 });
    patient(30, ["labs", "vitals", "claims", "allergies"]);
    patient(8);
    const error = await failureOf(
      (async () => {
        for (let passes = 0; passes < 40; passes++) await passOf(10);
      })(),
    );
    expect(error.details?.failures).toMatchObject(Array(4).fill({ code: "budget_exhausted" }));
    expect(copy.rows.size).toBe(8);
    simulator.intercept(undefined);
    await mirror.sync();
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
