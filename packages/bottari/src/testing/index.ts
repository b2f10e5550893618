/**
 * Event builders, a signer and a stand-in Bottari, for testing an application with no network.
 *
 * @example
 * ```ts
 * import { bottariClient } from "@hooks/bottari";
 * import { bottariSimulator } from "@hooks/bottari/testing";
 *
 * const simulator = bottariSimulator({ cursor: "offset" });
 * simulator.createRow({ title: "Row 1" });
 *
 * const { token, fetch, clock, dataSourceId } = simulator;
 * const bottari = bottariClient({ token, fetch, clock, baseUrl: "http://localhost/v1" });
 * for await (const change of bottari.catchUp({ dataSourceId })) console.log(change.type, change.id);
 * ```
 *
 * @module
 */
export type { BottariApiSwitches } from "./api";
export { type BottariEventOverrides, bottariEvent, signBottari } from "./events";
export { findSignatureOption, type SignatureFinding } from "./find-signature";
export type { BottariRowInput, BottariRowMethods, InDataSource } from "./row-methods";
export { type BottariSimulator, type BottariSimulatorOptions, bottariSimulator } from "./simulator";
export type { BottariTableSwitches } from "./table";
