/**
 * Event builders, a signer and a stand-in FinchNode, to test an application with no network.
 *
 * @example
 * ```ts
 * import { finchnodeClient } from "@hooks/finchnode";
 * import { finchnodeSimulator } from "@hooks/finchnode/testing";
 *
 * const simulator = finchnodeSimulator();
 * const { subject } = simulator.grantConsent({ categories: ["labs"] });
 * simulator.putRecord({ subject, category: "labs", record: { name: "Glucose", value: 5.2 } });
 *
 * const { apiKey, fetch, clock } = simulator;
 * for await (const change of finchnodeClient({ apiKey, fetch, clock }).catchUp()) console.log(change.type);
 * ```
 *
 * @module
 */
export { type EventOverrides, finchnodeEvent, type SignOptions, signFinchnode } from "./events";
export type { ConsentTarget, Grant, GrantOptions, RecordInput, SharedRecord, SyncOutcome } from "./inputs";
export type { FinchnodeSimulatorOptions } from "./options";
export { type FinchnodeSimulator, finchnodeSimulator } from "./simulator";
