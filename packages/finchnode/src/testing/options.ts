import type { OptionNames } from "@hooks/core/provider";
import { DELIVERY_OPTIONS, type DeliveryOptions, type VirtualClock } from "@hooks/core/testing";

/** How the simulator behaves. Where FinchNode's behaviour is unknown, a switch gives each possibility. */
export interface FinchnodeSimulatorOptions extends DeliveryOptions {
  /** A clock to share with other simulators. Default: a new one, at the real time. */
  clock?: VirtualClock;
  /** The signing secret. Default: `whsec_simulated`. */
  secret?: string;
  /** The only key that the API accepts. Default: `ck_test_simulated`. */
  apiKey?: string;
  /** The rate limit, on the virtual clock, so give the client that clock too. FinchNode's is 300. Default: none. */
  requestsPerMinute?: number;
  /** Cuts pages short, so that a few records fill several. Default: 100. */
  maxPageSize?: number;
  /** Cursors older than this get a 400. Default: they never expire. */
  cursorLifetimeMs?: number;
  /** With `false`, a new consent makes the subject's earlier change cursors get a 400. Default: `true`. */
  cursorsSurviveConsent?: boolean;
  /** Whether ending one of several consents puts deletes in the feeds that stay open. Default: `false`. */
  tombstonesOnPartialRevocation?: boolean;
  /** Pages users by offset, newest consent first, so that changes between pages skip or repeat some. Default: `false`. */
  unstableUserPaging?: boolean;
  /** Sends consent and deletion events with `subject: null`, and only a `receiptId`. Default: `false`. */
  nullSubjects?: boolean;
  /** Whether a deletion request also revokes the subject's consents. Default: `true`. */
  deletionEndsConsent?: boolean;
  /** Whether listings and snapshots leave out the records of a category that the last sync missed. Default: `true`. */
  missingHidesRecords?: boolean;
}

export const SIMULATOR_OPTIONS: OptionNames<FinchnodeSimulatorOptions> = {
  ...DELIVERY_OPTIONS,
  clock: true,
  secret: true,
  apiKey: true,
  requestsPerMinute: true,
  maxPageSize: true,
  cursorLifetimeMs: true,
  cursorsSurviveConsent: true,
  tombstonesOnPartialRevocation: true,
  unstableUserPaging: true,
  nullSubjects: true,
  deletionEndsConsent: true,
  missingHidesRecords: true,
};
