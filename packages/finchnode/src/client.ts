import type { ClientOptions, TokenSource } from "@hooks/core";
import {
  assertOption,
  CLIENT_OPTIONS,
  createApi,
  isObject,
  nonBlank,
  refuseUnknownOptions,
} from "@hooks/core/provider";
import { catchUp, type FinchnodeCatchUp, type FinchnodeCatchUpOptions } from "./catch-up";
import type { FeedOptions } from "./catch-up/selection";
import type { FeedId, RecordChange } from "./changes";
import { type ConsentCheck, checkConsent } from "./consent";
import {
  type Call,
  changeCursorOf,
  changePages,
  getReceipt,
  getSession,
  hasId,
  type Page,
  recordPages,
  unreadable,
  userPages,
} from "./endpoints";
import type { ConsentEvent } from "./events";
import type { Category, RecordOf } from "./records";
import type { ConnectSession, ConsentReceipt, FinchnodeUser } from "./resources";
import { type FinchnodeSource, source } from "./source";

/** The options of {@link finchnodeClient}. */
export interface FinchnodeClientOptions extends ClientOptions {
  /** A `ck_test_` or `ck_live_` key, or a function that gives the current one. */
  apiKey: TokenSource;
}

/** What every read takes. */
export interface ReadOptions {
  /** Stops the read, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** Items read a page at a time, and where the change feed goes on after them. */
export interface CursorIterable<Item> extends AsyncIterable<Item> {
  /** Pass it to `changes` to go on. It never passes an item that the loop has not finished with. */
  readonly cursor: string | undefined;
}

/** Reads FinchNode's API. All of one client's requests share its rate budget. */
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
  ): CursorIterable<RecordOf<Name>>;
  /** One change feed in `sequence` order, from the `cursor` of `records` or of an earlier `changes`. */
  changes(options: FeedId & ReadOptions & { cursor?: string | undefined }): CursorIterable<RecordChange>;
  /** A consent receipt, with its current status. */
  receipt(receiptId: string, options?: ReadOptions): Promise<ConsentReceipt>;
  /** A Connect session, whose `externalId` and `subject` link your user to FinchNode's. */
  session(sessionId: string, options?: ReadOptions): Promise<ConnectSession>;
  /** Whether a consent event, which may be days old, is still true. */
  checkConsent(event: ConsentEvent, options?: ReadOptions): Promise<ConsentCheck>;
}

function cleanId(name: string, id: string): string {
  return nonBlank(name, id).trim();
}

function cleanFeed(feed: FeedId): FeedId {
  return {
    subject: cleanId("subject", feed?.subject),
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

function records<Item>(call: Call, feed: FeedId): CursorIterable<Item> {
  const listing = {
    cursor: undefined as string | undefined,
    async *[Symbol.asyncIterator](): AsyncGenerator<Item> {
      let first: Page | undefined;
      yield* itemsOf<Item>("a record", recordPages(call, feed), (page) => {
        first ??= page;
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
  });
  const call = (read: ReadOptions | undefined): Call => ({ api, signal: read?.signal });

  return {
    catchUp: (run = {}) => catchUp(api, run),
    source: (feeds = {}) => source(api, feeds, () => (options.clock ?? Date).now()),
    users: (read) => ({ [Symbol.asyncIterator]: () => itemsOf("a user", userPages(call(read))) }),
    records: (read) => records(call(read), cleanFeed(read)),
    changes: (read) => changes(call(read), cleanFeed(read), read.cursor),
    receipt: async (receiptId, read) => getReceipt(call(read), cleanId("receiptId", receiptId)),
    session: async (sessionId, read) => getSession(call(read), cleanId("sessionId", sessionId)),
    checkConsent: (event, read) => checkConsent(call(read), event),
  };
}
