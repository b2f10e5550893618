import { bottariEvent, bottariSimulator, signBottari } from "@hooks/bottari/testing";
import { finchnodeEvent, finchnodeSimulator, signFinchnode } from "@hooks/finchnode/testing";
import { expect } from "vitest";
import { run } from "./support";

const reportOf = (event: { id: string }, ids: string[]) => ({
  verified: event,
  refused: "signature_mismatch",
  answers: [200, 200, 200, 200],
  handled: [event.id],
  drained: [event.id],
  caughtUp: [ids.toSorted(), []],
  mirrored: ids.toSorted(),
});

/** Serves both simulators on loopback, with the input and the right report for `scenario.mjs`. */
export async function startProviders() {
  const bottari = bottariSimulator();
  const rowIds = bottari.seedRows(120);
  const pageEvent = bottariEvent("page.created");

  const finchnode = finchnodeSimulator({ maxPageSize: 2 });
  const { subject } = finchnode.grantConsent({ categories: ["labs"] });
  const recordIds = Array.from({ length: 5 }, () => finchnode.putRecord({ subject, category: "labs" }).id);
  const consentEvent = finchnodeEvent("consent.granted", { data: { externalId: "é한🙂" } });

  return {
    given: {
      bottari: {
        secret: bottari.secret,
        delivery: await signBottari(pageEvent, { secret: bottari.secret }),
        client: { token: bottari.token, baseUrl: await bottari.listen() },
        dataSourceId: bottari.dataSourceId,
      },
      finchnode: {
        secret: finchnode.secret,
        delivery: await signFinchnode(consentEvent, { secret: finchnode.secret }),
        client: { apiKey: finchnode.apiKey, baseUrl: await finchnode.listen() },
      },
    },
    expected: { bottari: reportOf(pageEvent, rowIds), finchnode: reportOf(consentEvent, recordIds) },
    close: async () => void (await Promise.all([bottari.close(), finchnode.close()])),
  };
}

export const SCENARIO_FILES = ["import.mjs", "require.cjs"];

/** Runs a command that ends in one of `SCENARIO_FILES`, and checks its report. */
export async function expectScenario(command: string[], project: string) {
  const { given, expected, close } = await startProviders();
  const output = await run(command, project, { GIVEN: JSON.stringify(given) }).finally(close);
  expect(JSON.parse(output)).toEqual(expected);
}
