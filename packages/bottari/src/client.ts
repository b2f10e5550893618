import type {
  CatchUp,
  CheckReport,
  ClientOptions,
  MirrorSource,
  PositionOptions,
  TokenSource,
  WebhookEvent,
} from "@hooks/core";
import {
  assertOption,
  CLIENT_OPTIONS,
  createApi,
  isObject,
  nonBlank,
  type OptionNames,
  PageSize,
  POSITION_OPTIONS,
  refuseUnknownOptions,
  wholeNumber,
} from "@hooks/core/provider";
import {
  type BottariCatchUpOptions,
  type BottariChange,
  type BottariReadOptions,
  catchUp,
} from "./catch-up/catch-up";
import { API_VERSION, MAX_PAGE_SIZE } from "./catch-up/query";
import type { Reader } from "./catch-up/read";
import { type BottariCheckOptions, check } from "./check/check";
import { canonicalId } from "./ids";
import { type BottariMirrorChange, source } from "./mirror/source";
import { bottariRetryPolicy } from "./retry-policy";

/** The options of {@link bottariClient}. */
export interface BottariClientOptions extends ClientOptions {
  /** The integration's API token, or a function that gives the current one. */
  token: TokenSource;
}

/** Reads Bottari's data sources. Everything made from one client shares its rate limit waits. */
export interface BottariClient {
  /** The rows edited or trashed since the saved position. Only a mirror finds those purged or moved away. */
  catchUp(options: BottariCatchUpOptions & PositionOptions): CatchUp<BottariChange>;
  /** A data source for `createMirror`. Its mirror can be notified of any event, and ignores those of others. */
  source(options: BottariReadOptions): MirrorSource<BottariMirrorChange, WebhookEvent>;
  /** Makes up to six queries, and reports which of this package's assumptions hold for your account. It only reads. */
  check(options: BottariCheckOptions): Promise<CheckReport>;
}

const READ_OPTIONS: OptionNames<BottariReadOptions> = {
  dataSourceId: true,
  trash: true,
  overlapMs: true,
  onProgress: true,
};

/**
 * Makes a client of Bottari's API. It does no I/O until something is read.
 *
 * @example
 * ```ts
 * import { bottariClient } from "@hooks/bottari";
 *
 * const bottari = bottariClient({ token: process.env.BOTTARI_TOKEN });
 * const changes = bottari.catchUp({ dataSourceId: "exampleDb001", since: new Date(0) });
 * for await (const change of changes) console.log(change.type, change.id);
 * ```
 */
export function bottariClient(options: BottariClientOptions): BottariClient {
  assertOption(isObject(options as unknown), "`bottariClient` takes an object, such as `{ token }`.");
  const { baseUrl = "https://api.bottari.ai/v1", clock = Date } = options;
  refuseUnknownOptions("bottariClient", options, { ...CLIENT_OPTIONS, token: true });
  const api = createApi({
    ...options,
    provider: "Bottari",
    baseUrl,
    headers: { "bottari-version": API_VERSION },
    retryStatuses: [409],
    errorCode: (body) => (isObject(body) ? body.code : undefined),
    requestId: (body) => (isObject(body) ? body.request_id : undefined),
  });
  const pageSize = new PageSize(MAX_PAGE_SIZE);

  function readerFor(read: BottariReadOptions): Reader {
    const dataSourceId = nonBlank("dataSourceId", read.dataSourceId).trim();
    const leastOverlapMs = bottariRetryPolicy.catchUp.overlapMs;
    const { trash = "all", overlapMs = leastOverlapMs, onProgress } = read;
    assertOption(["all", "recent", "none"].includes(trash), '`trash` must be "all", "recent" or "none".');
    assertOption(
      onProgress === undefined || typeof onProgress === "function",
      "`onProgress` must be a function.",
    );
    return {
      api,
      pageSize,
      now: () => clock.now(),
      identity: { provider: "bottari", address: api.baseUrl, feed: canonicalId(dataSourceId) },
      dataSourceId,
      overlapMs: wholeNumber("overlapMs", overlapMs, leastOverlapMs),
      trash,
      onProgress,
    };
  }

  return {
    check: (checked) => check(api, checked),
    catchUp(read) {
      refuseUnknownOptions("catchUp", read, {
        ...READ_OPTIONS,
        ...POSITION_OPTIONS,
        since: true,
        signal: true,
      });
      return catchUp(readerFor(read), read);
    },
    source(read) {
      refuseUnknownOptions("source", read, READ_OPTIONS);
      return source(readerFor(read), options.clock);
    },
  };
}
