import {
  assertOption,
  nonBlank,
  type OptionNames,
  refuseUnknownOptions,
  wholeNumber,
} from "@hooks/core/provider";
import {
  createOutbox,
  createStandInApi,
  DELIVERY_OPTIONS,
  type DeliveryOptions,
  type DeliveryTarget,
  type Outbox,
  type StandInApi,
  type VirtualClock,
  virtualClock,
} from "@hooks/core/testing";
import { MINUTE_MS } from "../catch-up/query";
import type { BottariEventOf, BottariEventType } from "../events";
import { type BottariSendCheck, bottariRetryPolicy } from "../retry-policy";
import { type BottariApiSwitches, queryHandler } from "./api";
import { DataSources } from "./data-sources";
import { bottariEvent, DEFAULT_DATA_SOURCE_ID, DEFAULT_WORKSPACE_ID, signBottari } from "./events";
import { type BottariRowMethods, rowMethods } from "./row-methods";
import { type BottariTableSwitches, Table } from "./table";

/** The options of {@link bottariSimulator}. */
export interface BottariSimulatorOptions extends DeliveryOptions, BottariApiSwitches, BottariTableSwitches {
  /** The provider's clock. Share one among simulators, stores and clients. Default: a new one. */
  clock?: VirtualClock;
  /** The verification token that signs deliveries. Default: `secret_simulated_bottari`. */
  secret?: string;
  /** The API token to accept. Default: `token_simulated_bottari`. */
  token?: string;
  /** The `workspace_id` of its events. Default: `workspace-1`. */
  workspaceId?: string;
  /** The id of the first data source. `addDataSource` adds others. Default: `exampleDb001`. */
  dataSourceId?: string;
  /** Failed attempts in a row that pause the subscription. Bottari gives no number. Default: 20, which is made up. */
  pauseAfterFailures?: number;
}

/** A stand-in Bottari: one workspace, the query endpoint of its data sources, and one subscription. */
export interface BottariSimulator
  extends StandInApi,
    BottariRowMethods,
    Pick<
      Outbox<BottariEventOf<BottariEventType>>,
      "deliveries" | "deliverTo" | "emit" | "advance" | "settle"
    > {
  /** The provider's clock. */
  readonly clock: VirtualClock;
  /** The secret for `bottariWebhooks`. */
  readonly secret: string;
  /** The token for `bottariClient`. */
  readonly token: string;
  /** The id of the first data source. */
  readonly dataSourceId: string;
  /** Sends a new subscription's verification token, and gives the answer's status. */
  handshake(target: DeliveryTarget): Promise<number>;
  /** Makes a check before sending pass or fail. A missing integration or database also fails queries. */
  setCheck(check: BottariSendCheck, passes: boolean): void;
  /** Whether the subscription is paused. */
  isPaused(): boolean;
  /** Pauses the subscription as repeated failures would, dropping the events that wait. */
  pause(): void;
  /** Sends the changes made from now on. */
  resume(): void;
  /** Failed attempts so far, as on the integration's page. It never goes down. */
  failedDeliveries(): number;
}

/** Made up: Bottari says only that the waits increase, and add up to about a day. */
const STAND_IN_DELAYS_MS = [1, 5, 30, 120, 240, 420, 624].map((minutes) => minutes * MINUTE_MS);

const OPTIONS: OptionNames<BottariSimulatorOptions> = {
  ...DELIVERY_OPTIONS,
  clock: true,
  secret: true,
  token: true,
  workspaceId: true,
  dataSourceId: true,
  pauseAfterFailures: true,
  cursor: true,
  resultCap: true,
  capNotice: true,
  shortPageRate: true,
  requestsPerSecond: true,
  dateHeader: true,
  tieOrder: true,
  trashChangesTime: true,
  trashLists: true,
  writeDelayMs: true,
};

const CHOICES = {
  cursor: ["offset", "row_id", "position", "rejected"],
  capNotice: ["first_page", "last_page"],
  tieOrder: ["oldest_first", "newest_first", "shuffled"],
  trashLists: ["trashed", "trashed_and_live"],
};

/**
 * Makes a stand-in Bottari on a virtual clock. It follows the documented retry rules. Its waits between
 * attempts and its pause threshold are made up, and its signature and shapes are the assumed ones.
 *
 * @example
 * ```ts
 * import { bottariSimulator } from "@hooks/bottari/testing";
 *
 * const simulator = bottariSimulator();
 * simulator.deliverTo(() => new Response(null, { status: 500 }));
 * simulator.createRow();
 * await simulator.settle(); // a day passes at once
 * console.log(simulator.deliveries[0]?.status); // "dropped", after eight attempts
 * ```
 */
export function bottariSimulator(options: BottariSimulatorOptions = {}): BottariSimulator {
  refuseUnknownOptions("bottariSimulator", options, OPTIONS);
  for (const [name, choices] of Object.entries(CHOICES)) {
    const choice = options[name as keyof typeof CHOICES];
    assertOption(
      choice === undefined || choices.includes(choice),
      `\`${name}\` must be one of ${choices.join(", ")}.`,
    );
  }
  const { clock = virtualClock(), seed = 1, trashChangesTime = false } = options;
  const secret = nonBlank("secret", options.secret ?? "secret_simulated_bottari");
  const token = nonBlank("token", options.token ?? "token_simulated_bottari");
  const workspace_id = nonBlank("workspaceId", options.workspaceId ?? DEFAULT_WORKSPACE_ID);
  const dataSources = new DataSources(options.dataSourceId ?? DEFAULT_DATA_SOURCE_ID);
  const { pauseAfterFailures = 20 } = options;
  if (pauseAfterFailures !== Infinity) wholeNumber("pauseAfterFailures", pauseAfterFailures);
  const { now } = clock;
  const table = new Table(options, now, seed);
  const failedChecks = new Set<BottariSendCheck>();
  let paused = false;
  let failures = 0;
  let failuresInARow = 0;

  const outbox = createOutbox<BottariEventOf<BottariEventType>>({
    ...options,
    retryPolicy: bottariRetryPolicy,
    clock,
    delaysMs: STAND_IN_DELAYS_MS,
    sign: (event, attempt) => signBottari({ ...event, attempt_number: attempt }, { secret }),
    beforeSend({ type }) {
      const applies = (check: BottariSendCheck): boolean =>
        check !== "read_comments_on" || type.startsWith("comment.");
      return [...failedChecks].some(applies) ? "dropped" : undefined;
    },
    afterSend(succeeded) {
      if (!succeeded) failures++;
      failuresInARow = succeeded ? 0 : failuresInARow + 1;
      if (failuresInARow >= pauseAfterFailures) pause();
    },
  });

  function pause(): void {
    paused = true;
    outbox.dropPending();
  }

  function emit(event: BottariEventOf<BottariEventType>): void {
    outbox.emit(event);
    if (paused) outbox.dropPending();
  }

  function announce(type: BottariEventType, id: string, data: object): void {
    const timestamp = new Date(now()).toISOString();
    emit(bottariEvent(type, { timestamp, workspace_id, entity: { id, type: "page" }, data }));
  }

  const { deliveries, deliverTo, advance, settle } = outbox;
  return {
    ...createStandInApi("/v1", queryHandler(options, { table, now, token, dataSources, seed, failedChecks })),
    ...rowMethods({ table, now, dataSources, trashChangesTime, announce }),
    clock,
    secret,
    token,
    dataSourceId: dataSources.first,
    deliveries,
    deliverTo,
    emit,
    advance,
    settle,
    async handshake(target) {
      const signed = await signBottari({ verification_token: secret }, { secret });
      const init = { ...signed, method: "POST", redirect: "manual" } as const;
      const response = await (typeof target === "function"
        ? target(new Request("http://localhost/", init))
        : fetch(target, init));
      await response.arrayBuffer();
      return response.status;
    },
    setCheck(check, passes) {
      const { checksBeforeSending: checks } = bottariRetryPolicy;
      assertOption(checks.includes(check), `\`check\` must be one of ${checks.join(", ")}.`);
      if (passes) failedChecks.delete(check);
      else failedChecks.add(check);
    },
    isPaused: () => paused,
    pause,
    resume() {
      paused = false;
      failuresInARow = 0;
    },
    failedDeliveries: () => failures,
  };
}
