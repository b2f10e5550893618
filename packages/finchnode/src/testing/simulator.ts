import { assertOption, refuseUnknownOptions, wholeNumber } from "@hooks/core/provider";
import {
  createOutbox,
  createStandInApi,
  type Outbox,
  type StandInApi,
  type VirtualClock,
  virtualClock,
} from "@hooks/core/testing";
import type { FeedId } from "../changes";
import type { FinchnodeKnownEvent } from "../events";
import type { Category, RecordOf } from "../records";
import { finchnodeRetryPolicy } from "../retry-policy";
import { signFinchnode } from "./events";
import type { ConsentTarget, Grant, GrantOptions, RecordInput, SharedRecord, SyncOutcome } from "./inputs";
import { type FinchnodeSimulatorOptions, SIMULATOR_OPTIONS } from "./options";
import { Refusal } from "./query";
import { answer } from "./routes";
import { answerPost } from "./session-routes";
import { World } from "./world";

/** A stand-in FinchNode: it holds records, serves the API and delivers events on a virtual clock. */
export interface FinchnodeSimulator
  extends StandInApi,
    Pick<Outbox<FinchnodeKnownEvent>, "deliveries" | "deliverTo" | "emit" | "advance" | "settle"> {
  /** Its clock. Give it to the client, and its `now` to the verifier. */
  readonly clock: VirtualClock;
  /** The secret that it signs with. */
  readonly secret: string;
  /** The key that its API accepts. */
  readonly apiKey: string;
  /** Adds a consent, and emits `consent.granted`. Each act of consent takes a millisecond. */
  grantConsent(options?: GrantOptions): Grant;
  /** Acts as the patient who finishes a client's pending Connect session, by default sharing all that it asks for. */
  completeSession(sessionId: string, options?: Omit<GrantOptions, "externalId">): Grant;
  /**
   * Ends a reading of the patient's source: the first, after `syncing: true`, or a later one. It emits
   * `sync.completed`, or `sync.partial` if some categories are missing, or `sync.failed` if all are.
   * `meta` reports them until the next call.
   */
  finishSync(outcome: SyncOutcome): void;
  /** Emits `consent.revoked` for each consent that it ends. */
  revokeConsent(target: ConsentTarget): void;
  /** Emits `consent.expired` for each consent that it ends. */
  expireConsent(target: ConsentTarget): void;
  /** Emits `deletion.requested`. The records stay at their source, to be shared under a new consent. */
  requestDeletion(target: { subject: string }): void;
  /** Adds or replaces a record, and emits `records.updated` if it is shared. */
  putRecord<Name extends Category>(input: RecordInput<Name>): RecordOf<Name>;
  /** Deletes a record, and emits `records.updated` if it was shared. */
  deleteRecord(target: FeedId & { id: string }): void;
  /** What a correct copy holds: the records under active consents that no deletion request has followed. */
  sharedRecords(): SharedRecord[];
  /** Queues one more attempt, as the console does: only for a failed event among the three latest. */
  replay(eventId: string): void;
  /** Suspends the application: deliveries become dead letters at once, and the API answers 403. */
  suspend(): void;
  /** Ends a suspension. */
  resume(): void;
}

const BASE_PATH = "/api/v1";
const RATE_WINDOW_MS = 60_000;

/** Counts a request against a fixed window, and gives the headers that state the budget. */
function rateLimiter(limit: number): (now: number) => Record<string, string> {
  let windowEnd = -Infinity;
  let used = 0;
  return (now) => {
    if (now >= windowEnd) [windowEnd, used] = [now + RATE_WINDOW_MS, 0];
    const reset = String(Math.ceil((windowEnd - now) / 1000));
    used++;
    return {
      "ratelimit-limit": String(limit),
      "ratelimit-remaining": String(Math.max(0, limit - used)),
      "ratelimit-reset": reset,
      ...(used > limit && { "retry-after": reset }),
    };
  };
}

/** Makes a stand-in FinchNode. It opens no socket until `listen`. */
export function finchnodeSimulator(options: FinchnodeSimulatorOptions = {}): FinchnodeSimulator {
  refuseUnknownOptions("finchnodeSimulator", options, SIMULATOR_OPTIONS);
  const {
    clock = virtualClock(),
    secret = "whsec_simulated",
    apiKey = "ck_test_simulated",
    requestsPerMinute,
  } = options;
  wholeNumber("maxPageSize", options.maxPageSize ?? 100, 1, 100);
  const spend =
    requestsPerMinute === undefined
      ? undefined
      : rateLimiter(wholeNumber("requestsPerMinute", requestsPerMinute));
  const environment = apiKey.startsWith("ck_live_") ? "production" : "sandbox";
  let suspended = false;

  const outbox = createOutbox<FinchnodeKnownEvent>({
    ...options,
    clock,
    retryPolicy: finchnodeRetryPolicy,
    sign: (event) => signFinchnode(event, { secret, now: clock.now }),
    beforeSend: () => (suspended ? "dead_letter" : undefined),
  });
  const world = new World(options, clock, outbox.emit);

  const api: StandInApi = createStandInApi(BASE_PATH, async (request) => {
    const now = clock.now();
    const requestId = `req_${api.requestCount()}`;
    const headers: Record<string, string> = { date: new Date(now).toUTCString(), "x-request-id": requestId };
    try {
      if (request.headers.get("authorization") !== `Bearer ${apiKey}`)
        throw new Refusal(401, "invalid_api_key");
      Object.assign(headers, spend?.(now));
      if (headers["retry-after"]) throw new Refusal(429, "rate_limited");
      if (suspended) throw new Refusal(403, "app_suspended");
      const { pathname, searchParams: parameters } = new URL(request.url);
      if (!pathname.startsWith(BASE_PATH)) throw new Refusal(404, "not_found");
      const query = { world, options, environment, now, parameters };
      const path = pathname.slice(BASE_PATH.length);
      if (request.method === "POST") return await answerPost(query, path, request, headers);
      if (request.method !== "GET") throw new Refusal(404, "not_found");
      return Response.json(answer(query, path), { headers });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const { status, code } = error;
      const message = `The simulator refused the request: ${code}.`;
      return Response.json(
        { error: { type: "invalid_request_error", code, message, requestId } },
        { status, headers },
      );
    }
  });

  const { deliveries, deliverTo, emit, advance, settle } = outbox;
  return {
    ...api,
    clock,
    secret,
    apiKey,
    deliveries,
    deliverTo,
    emit,
    advance,
    settle,
    grantConsent: (grant) => world.grantConsent(grant),
    completeSession: (sessionId, choices) => world.completeSession(sessionId, choices),
    finishSync: (outcome) => world.finishSync(outcome),
    revokeConsent: (target) => world.endConsent(target, "revoked"),
    expireConsent: (target) => world.endConsent(target, "expired"),
    requestDeletion: (target) => world.requestDeletion(target),
    putRecord: (input) => world.putRecord(input),
    deleteRecord: (target) => world.deleteRecord(target),
    sharedRecords: () => world.sharedRecords(),
    replay(eventId) {
      const shown = deliveries.slice(-finchnodeRetryPolicy.replay.latestDeliveries);
      const record = shown.find(({ event }) => event.id === eventId);
      assertOption(record, "Only the three latest deliveries can be replayed. Catch up for anything older.");
      const failed =
        record.status === "dead_letter" || (record.status === "pending" && record.answers.length > 0);
      assertOption(failed, "Only a failed or dead-lettered delivery can be replayed.");
      outbox.resend(record);
    },
    suspend() {
      suspended = true;
    },
    resume() {
      suspended = false;
    },
  };
}
