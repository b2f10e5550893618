import { type Api, type ApiRequest, HooksError, isObject, PageSize } from "@hooks/core/provider";
import * as z from "zod";
import type { FeedId, FeedPosition, RecordChange } from "./changes";
import { maybeText, text, textOrNull, texts } from "./fields";
import type { FinchnodeRecord } from "./records";
import type { ConnectSession, ConsentReceipt, FinchnodeUser, SubjectReceipt } from "./resources";

/** What the requests of one read share. */
export interface Call extends Pick<ApiRequest, "signal" | "meter" | "gate"> {
  api: Api;
}

export interface Page {
  data: unknown[];
  hasMore: boolean;
  nextCursor?: string | null;
  meta?: unknown;
}

const MAX_PAGE_SIZE = 100;
const pageSizes = new WeakMap<Api, PageSize>();

export function unreadable(what: string, requestId?: string): HooksError {
  const message = `FinchNode sent ${what}. Check \`baseUrl\`, and whether a newer @hooks/finchnode exists.`;
  return new HooksError("api_unreadable", message, { details: { requestId } });
}

/** Checks only what this package relies on, and copies nothing. The schema is built on first use. */
export function reader<Body>(
  what: string,
  needs: () => z.ZodType,
): (call: Call, path: string[], request?: Omit<ApiRequest, "path">) => Promise<Body> {
  let schema: z.ZodType | undefined;
  return async ({ api, signal, meter, gate }, path, request) => {
    const { body, requestId } = await api.request({ ...request, path, signal, meter, gate });
    schema ??= z.compile(needs());
    if (z.validate(schema, body)) return body as Body;
    const field = schema.safeParse(body).error?.issues[0]?.path.join(".");
    throw unreadable(`${what} with no usable ${field ? `\`${field}\`` : "fields"}`, requestId);
  };
}

const readPage = reader<Page>("a page", () =>
  z.object({ data: z.array(z.unknown()), hasMore: z.boolean(), nextCursor: maybeText }),
);
const readReceipt = reader<ConsentReceipt>("a receipt", () =>
  z.object({ id: text, subject: text, status: text, categories: texts, signedAt: text }),
);
export const readSession = reader<ConnectSession>("a session", () =>
  z.object({ id: text, status: text, subject: textOrNull }),
);
const readReceipts = reader<{ consent: { receipts: SubjectReceipt[] } }>("a snapshot", () =>
  z.object({ consent: z.object({ receipts: z.array(z.object({ id: text, categories: texts })) }) }),
);
const readApp = reader<{ categories: string[] }>("an application", () => z.object({ categories: texts }));

export function isId(value: unknown): value is string {
  return typeof value === "string" && value.trim() !== "";
}

export function hasId(value: unknown): value is FinchnodeRecord {
  return isObject(value) && isId(value.id);
}

/** The status with which FinchNode refused a request, if that is what the error is. */
export function refusedWith(error: unknown): number | undefined {
  return error instanceof HooksError && error.code === "api_error" ? error.status : undefined;
}

/** Only these two answers are FinchNode's word that consent does not cover a request. */
export function isAccessEnded(error: unknown): boolean {
  const status = refusedWith(error);
  const code = status && (error as HooksError).details?.providerCode;
  return (
    (status === 410 && code === "consent_inactive") || (status === 403 && code === "consent_scope_exceeded")
  );
}

/** The answer to a bad cursor is not documented. Starting again is safe, so every likely one counts. */
export function isCursorRejected(error: unknown): boolean {
  return [400, 409, 410, 422].includes(refusedWith(error) ?? 0) && !isAccessEnded(error);
}

export function undefinedIfNotFound(error: unknown): undefined {
  if (refusedWith(error) !== 404) throw error;
}

/** An empty page that `doubtsEmpty`, given its cursor, counts only if a second answer agrees. */
async function* pages(
  call: Call,
  path: string[],
  from: string | undefined,
  doubtsEmpty: (cursor: string | undefined) => boolean,
): AsyncGenerator<Page> {
  const followed = new Set([from]);
  const size = pageSizes.get(call.api) ?? new PageSize(MAX_PAGE_SIZE);
  pageSizes.set(call.api, size);
  for (let cursor = from; ; ) {
    const ask = (): Promise<Page> => size.ask((limit) => readPage(call, path, { query: { limit, cursor } }));
    let page = await ask();
    if (page.data.length === 0 && doubtsEmpty(cursor)) page = await ask();
    cursor = page.nextCursor || undefined;
    if (page.hasMore && (cursor === undefined || followed.has(cursor))) {
      throw unreadable("a page that promises more and has no new cursor");
    }
    yield page;
    if (!page.hasMore) return;
    followed.add(cursor);
  }
}

/** The page before it promised more. */
const isLaterPage = (cursor: string | undefined): boolean => cursor !== undefined;

export function userPages(call: Call, cursor?: string): AsyncGenerator<Page> {
  return pages(call, ["users"], cursor, isLaterPage);
}

/** With `expectsRecords`, even a first page that is empty is not believed at once. */
export function recordPages(
  call: Call,
  { subject, category }: FeedId,
  { cursor, expectsRecords }: { cursor?: string | undefined; expectsRecords?: boolean } = {},
): AsyncGenerator<Page> {
  const path = ["users", subject, "records", category];
  return pages(call, path, cursor, expectsRecords ? () => true : isLaterPage);
}

export function changeCursorOf({ meta }: Page): string | undefined {
  return isObject(meta) && isId(meta.changeCursor) ? meta.changeCursor : undefined;
}

export function isUser(value: unknown): value is Pick<FinchnodeUser, "id"> & Record<string, unknown> {
  return hasId(value);
}

export function upsertOf(
  { subject, category }: FeedId,
  record: FinchnodeRecord,
  id = record.id,
): RecordChange {
  return { type: "upsert", subject, category, id, record };
}

function positionOf({ sequence, changedAt }: Record<string, unknown>): FeedPosition {
  return {
    ...(typeof sequence === "number" && { sequence }),
    ...(typeof changedAt === "string" && { changedAt }),
  };
}

function toChange(feed: FeedId, entry: unknown): RecordChange | undefined {
  if (!isObject(entry) || !isId(entry.recordId)) return undefined;
  const { changeType, record, recordId: id } = entry;
  if (changeType === "delete" || (changeType === "upsert" && record === null)) {
    return { type: "delete", subject: feed.subject, category: feed.category, id, ...positionOf(entry) };
  }
  if (changeType !== "upsert" || !isObject(record)) return undefined;
  return Object.assign(upsertOf(feed, hasId(record) ? record : { ...record, id }, id), positionOf(entry));
}

function inSequence(entries: unknown[]): unknown[] {
  const numbered = (entry: unknown): entry is { sequence: number } =>
    isObject(entry) && typeof entry.sequence === "number";
  return entries.every(numbered) ? entries.sort((a, b) => a.sequence - b.sequence) : entries;
}

/** One feed from a cursor on. `changes` is `undefined` for a page with an entry whose meaning is unclear. */
export async function* changePages(
  call: Call,
  feed: FeedId,
  from: string | undefined,
): AsyncGenerator<{ changes: RecordChange[] | undefined; cursor: string | undefined; hasMore: boolean }> {
  let cursor = from;
  const path = ["users", feed.subject, "records", feed.category, "changes"];
  for await (const page of pages(call, path, from, () => false)) {
    const changes = inSequence(page.data).map((entry) => toChange(feed, entry));
    cursor = page.nextCursor || cursor;
    yield {
      changes: changes.every((change) => change !== undefined) ? changes : undefined,
      cursor,
      hasMore: page.hasMore,
    };
  }
}

export function getReceipt(call: Call, receiptId: string): Promise<ConsentReceipt> {
  return readReceipt(call, ["consents", receiptId]);
}

export function getSession(call: Call, sessionId: string): Promise<ConnectSession> {
  return readSession(call, ["connect", "sessions", sessionId]);
}

export async function getReceipts(call: Call, subject: string): Promise<SubjectReceipt[]> {
  try {
    return (await readReceipts(call, ["users", subject, "records"])).consent.receipts;
  } catch (error) {
    if (!isAccessEnded(error)) throw error;
    return [];
  }
}

export async function getAllowedCategories(call: Call): Promise<string[]> {
  return (await readApp(call, ["app"])).categories;
}
