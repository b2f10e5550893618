import type { CheckReport, ClientOptions, TokenSource } from "@hooks/core";
import {
  assertOption,
  CLIENT_OPTIONS,
  createApi,
  isObject,
  nonBlank,
  refuseUnknownOptions,
} from "@hooks/core/provider";
import { catchUp, type FinchnodeCatchUp, type FinchnodeCatchUpOptions } from "./catch-up/catch-up";
import { identityOf } from "./catch-up/identity";
import type { FeedOptions } from "./catch-up/selection";
import type { FeedId, RecordChange } from "./changes";
import { check, type FinchnodeCheckOptions } from "./check/check";
import { type ConsentCheck, checkConsent } from "./consent";
import {
  type Call,
  changeCursorOf,
  changePages,
  getReceipt,
  getReceipts,
  getSession,
  hasId,
  type Page,
  recordPages,
  unreadable,
  userPages,
} from "./endpoints";
import type { ConsentEvent } from "./events";
import { isIncomplete, type ListingMeta } from "./meta";
import { type FinchnodeSource, source } from "./mirror/source";
import type { Category, RecordOf } from "./records";
import type { ConnectSession, ConsentReceipt, FinchnodeUser, SubjectReceipt } from "./resources";
import { type CreateSessionOptions, cancelSession, createSession, type NewConnectSession } from "./sessions";

/** The options of {@link finchnodeClient}. */
export interface FinchnodeClientOptions extends ClientOptions {
  /** A `ck_test_` or `ck_live_` key, or a function that gives the current one. */
  apiKey: TokenSource;
}

/** What every read takes. */
export interface ReadOptions {
  /** Stops the read, which then rejects with the signal's reason. Default: none. */
  signal?: AbortSignal;
}

/** Items read a page at a time, and where the change feed goes on after them. */
export interface CursorIterable<Item> extends AsyncIterable<Item> {
  /** Pass it to `changes` to go on. It never passes an item that the loop has not finished with. */
  readonly cursor: string | undefined;
}

/** A subject's records in one category. */
export interface RecordListing<Item> extends CursorIterable<Item> {
  /** Set once a page has arrived, even an empty one. It is the first page's, unless a later one is the first to say that records are missing. */
  readonly meta: ListingMeta | undefined;
}

/** Calls FinchNode's API. All of one client's requests share its rate budget. */
export interface FinchnodeClient {
  /** Everything that changed since the saved positions, over all subjects and categories or those named. */
  catchUp(options?: FinchnodeCatchUpOptions): FinchnodeCatchUp;
  /** The source to give to `createMirror`. */
  source(options?: FeedOptions): FinchnodeSource;
  /** The subjects that have an active consent. */
  users(options?: ReadOptions): AsyncIterable<FinchnodeUser>;
  /** All of a subject's records in one category. */
  records<Name extends Category>(
    options: FeedId & ReadOptions & { category: Name },
  ): RecordListing<RecordOf<Name>>;
  /** One change feed in `sequence` order, from the `cursor` of `records` or of an earlier `changes`. */
  changes(options: FeedId & ReadOptions & { cursor?: string | undefined }): CursorIterable<RecordChange>;
  /** A consent receipt, with its current status. */
  receipt(receiptId: string, options?: ReadOptions): Promise<ConsentReceipt>;
  /** A subject's active consents, or none if all have ended. Only the snapshot lists them, so this downloads the subject's records. */
  receipts(subject: string, options?: ReadOptions): Promise<SubjectReceipt[]>;
  /** Starts a Connect session. Send the patient to its `url`. Retries never make a second one. */
  createSession(options?: CreateSessionOptions): Promise<NewConnectSession>;
  /** Cancels a Connect session that is not completed. It is safe to repeat. */
  cancelSession(sessionId: string, options?: ReadOptions): Promise<ConnectSession>;
  /** A Connect session, whose `externalId` and `subject` link your user to FinchNode's. */
  session(sessionId: string, options?: ReadOptions): Promise<ConnectSession>;
  /** Whether a consent event, which may be days old, is still true. */
  checkConsent(event: ConsentEvent, options?: ReadOptions): Promise<ConsentCheck>;
  /** Makes up to nine requests, and reports which of this package's assumptions hold for your account. It only reads. */
  check(options?: FinchnodeCheckOptions): Promise<CheckReport>;
}

const FEED_OPTIONS = { subject: true, category: true, signal: true } as const;

function cleanId(name: string, id: string): string {
  return nonBlank(name, id).trim();
}

function cleanFeed(feed: FeedId): FeedId {
  return {
    subject: cleanId("subject", feed.subject),
    category: cleanId("category", feed.category).toLowerCase(),
  };
}

/** An entry with no id is reported only at the end, so that it holds back no other. */
async function* itemsOf<Item>(
  what: string,
  pages: AsyncIterable<Page>,
  onPage?: (page: Page) => void,
): AsyncGenerator<Item> {
  let complete = true;
  for await (const page of pages) {
    onPage?.(page);
    for (const item of page.data) {
      if (hasId(item)) yield item as Item;
      else complete = false;
    }
  }
  if (!complete) throw unreadable(`${what} with no \`id\``);
}

function records<Item>(call: Call, feed: FeedId): RecordListing<Item> {
  const listing = {
    cursor: undefined as string | undefined,
    meta: undefined as ListingMeta | undefined,
    async *[Symbol.asyncIterator](): AsyncGenerator<Item> {
      let first: Page | undefined;
      yield* itemsOf<Item>("a record", recordPages(call, feed), (page) => {
        first ??= page;
        const fellShort =
          isIncomplete(page.meta, feed.category) && !isIncomplete(listing.meta, feed.category);
        if (page === first || fellShort) listing.meta = isObject(page.meta) ? page.meta : undefined;
      });
      listing.cursor = first && changeCursorOf(first);
    },
  };
  return listing;
}

function changes(call: Call, feed: FeedId, from: string | undefined): CursorIterable<RecordChange> {
  const reading = {
    cursor: from,
    async *[Symbol.asyncIterator](): AsyncGenerator<RecordChange> {
      for await (const page of changePages(call, feed, reading.cursor)) {
        if (!page.changes)
          throw unreadable(
            "a change that is neither an upsert nor a delete, which only a new listing gets past",
          );
        yield* page.changes;
        reading.cursor = page.cursor;
      }
    },
  };
  return reading;
}

/**
 * Makes a client for FinchNode's API. It does no I/O until the first read.
 *
 * @example
 * ```ts
 * import { finchnodeClient } from "@hooks/finchnode";
 *
 * const finchnode = finchnodeClient({ apiKey: process.env.FINCHNODE_API_KEY });
 * for await (const change of finchnode.catchUp({ categories: ["labs"] })) console.log(change.type);
 * ```
 */
export function finchnodeClient(options: FinchnodeClientOptions): FinchnodeClient {
  assertOption(isObject(options), "`finchnodeClient` takes `{ apiKey }`.");
  refuseUnknownOptions<FinchnodeClientOptions>("finchnodeClient", options, {
    ...CLIENT_OPTIONS,
    apiKey: true,
  });
  const { apiKey, baseUrl = "https://api.finchnode.com/api/v1", ...rest } = options;
  const api = createApi({
    ...rest,
    provider: "FinchNode",
    baseUrl,
    token: apiKey,
    errorCode: (body) => (isObject(body) && isObject(body.error) ? body.error.code : undefined),
    requestId: (body) => (isObject(body) && isObject(body.error) ? body.error.requestId : undefined),
  });
  const identity = identityOf(api, apiKey);

  function call(method: string, read: ReadOptions = {}): Call {
    refuseUnknownOptions(method, read, { signal: true });
    return { api, signal: read.signal };
  }

  return {
    catchUp: (run = {}) => catchUp(api, identity, run),
    source: (feeds = {}) => source(api, identity, feeds, options.clock),
    users(read) {
      const users = call("users", read);
      return { [Symbol.asyncIterator]: () => itemsOf("a user", userPages(users)) };
    },
    records(read) {
      refuseUnknownOptions<FeedId & ReadOptions>("records", read, FEED_OPTIONS);
      return records({ api, signal: read.signal }, cleanFeed(read));
    },
    changes(read) {
      refuseUnknownOptions("changes", read, { ...FEED_OPTIONS, cursor: true });
      return changes({ api, signal: read.signal }, cleanFeed(read), read.cursor);
    },
    receipt: async (receiptId, read) => getReceipt(call("receipt", read), cleanId("receiptId", receiptId)),
    receipts: async (subject, read) => getReceipts(call("receipts", read), cleanId("subject", subject)),
    createSession: (session = {}) => createSession({ api, signal: session?.signal }, session),
    cancelSession: async (sessionId, read) =>
      cancelSession(call("cancelSession", read), cleanId("sessionId", sessionId)),
    session: async (sessionId, read) => getSession(call("session", read), cleanId("sessionId", sessionId)),
    check: (checked) => check(api, checked),
    checkConsent: async (event, read) => checkConsent(call("checkConsent", read), event),
  };
}
