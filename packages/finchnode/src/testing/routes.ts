import { found, type Query, Refusal } from "./query";
import { sessionBody } from "./session-routes";
import { activeConsents, type Consent, type Patient, recordsFrom, sourcesCovering } from "./state";
import { wireApp, wireChange, wireMeta, wireReceipt, wireSnapshot, wireUser } from "./wire";

function cursorFor({ now }: Query, scope: string, position: number): string {
  return btoa(`${position} ${now} ${encodeURIComponent(scope)}`);
}

function positionIn({ parameters, options, now }: Query, scope: string): number {
  const cursor = parameters.get("cursor");
  if (cursor === null) return 0;
  const [position, issuedAt, owner] = /^([\da-z+/]{4})*([\da-z+/]{2}==|[\da-z+/]{3}=)?$/i.test(cursor)
    ? atob(cursor).split(" ")
    : [];
  const expired = now - Number(issuedAt) > (options.cursorLifetimeMs ?? Infinity);
  if (owner !== encodeURIComponent(scope) || expired) throw new Refusal(400, "invalid_cursor");
  return Number(position);
}

/** The page of visible items that the request's cursor and limit select, and the cursor after it. */
function pageOf<Item>(
  query: Query,
  scope: string,
  items: readonly (Item | undefined)[],
  visible: (item: Item) => boolean,
): { data: Item[]; hasMore: boolean; cursor: string } {
  const limit = Number(query.parameters.get("limit") ?? 25);
  if (!Number.isInteger(limit) || limit < 1 || limit > 100) throw new Refusal(400, "invalid_limit");
  const size = Math.min(limit, query.options.maxPageSize ?? 100);
  const data: Item[] = [];
  let at = positionIn(query, scope);
  for (; at < items.length; at++) {
    const item = items[at];
    if (item === undefined || !visible(item)) continue;
    if (data.length === size) break;
    data.push(item);
  }
  return { data, hasMore: at < items.length, cursor: cursorFor(query, scope, at) };
}

function users(query: Query): object {
  const isActive = (patient: Patient): boolean => patient.consents.some(({ status }) => status === "active");
  const latest = (patient: Patient): number => patient.consents.at(-1)?.signedAt ?? 0;
  const { patients } = query.world;
  const order = query.options.unstableUserPaging
    ? patients.filter(isActive).sort((a, b) => latest(b) - latest(a))
    : patients;
  const { data, hasMore, cursor } = pageOf(query, "users", order, isActive);
  const list = data.map((patient) => wireUser(activeConsents(patient)));
  return {
    object: "list",
    data: list,
    hasMore,
    total: null,
    nextCursor: hasMore ? cursor : null,
    nextOffset: null,
  };
}

function sourcesOrRefuse(active: Consent[], category: string): Set<string> {
  const sources = sourcesCovering(active, category);
  if (sources.size === 0) throw new Refusal(403, "consent_scope_exceeded");
  return sources;
}

/** The sources whose records a listing or a snapshot shows. A change feed shows them all. */
function listedSources({ options }: Query, active: Consent[], category: string): Set<string> {
  const sources = sourcesOrRefuse(active, category);
  if (options.missingHidesRecords === false) return sources;
  const supplied = active.filter(({ sync }) => !sync?.missing.includes(category));
  return sourcesCovering(supplied, category);
}

function snapshot(query: Query, patient: Patient, active: Consent[]): object {
  const asked =
    query.parameters.get("categories")?.split(",") ?? active.flatMap(({ categories }) => categories);
  return wireSnapshot(
    active,
    [...new Set(asked)].map((category) => [
      category,
      recordsFrom(patient.feeds.get(category), listedSources(query, active, category)),
    ]),
    wireMeta(patient, cursorFor(query, "snapshot", 0), query.now),
  );
}

function records(query: Query, subject: string, category: string | undefined, wantsChanges: boolean): object {
  const patient = found(query.world.bySubject.get(subject));
  const active = activeConsents(patient);
  if (active.length === 0) throw new Refusal(410, "consent_inactive");
  if (category === undefined) return snapshot(query, patient, active);

  const { slots = [], slotOf, log = [] } = patient.feeds.get(category) ?? {};
  const generation = query.options.cursorsSurviveConsent === false ? patient.consents.length : 0;
  const feedScope = `changes/${subject}/${category}/${generation}`;
  if (wantsChanges) {
    const sources = sourcesOrRefuse(active, category);
    const page = pageOf(
      query,
      feedScope,
      log,
      ({ type, record }) => type === "tombstone" || sources.has(record.source),
    );
    const data = page.data.map((entry) => {
      const current = slots[slotOf?.get(entry.record.id) ?? -1];
      return wireChange(category, entry, current && sources.has(current.source) ? current : undefined);
    });
    return { object: "list", category, data, hasMore: page.hasMore, nextCursor: page.cursor };
  }
  const sources = listedSources(query, active, category);
  const { data, hasMore, cursor } = pageOf(query, `records/${subject}/${category}`, slots, ({ source }) =>
    sources.has(source),
  );
  const meta = wireMeta(patient, cursorFor(query, feedScope, log.length), query.now);
  return { object: "list", category, data, hasMore, nextCursor: hasMore ? cursor : null, meta };
}

/** The body of the answer to a GET of a path below the API's base. */
export function answer(query: Query, path: string): object {
  const { world, environment } = query;
  const match = (pattern: RegExp): (string | undefined)[] =>
    pattern
      .exec(path)
      ?.slice(1)
      .map((part) => part && decodeURIComponent(part)) ?? [];
  const [subject, category, changes] = match(/^\/users\/([^/]+)\/records(?:\/([^/]+)(\/changes)?)?$/);
  if (subject) return records(query, subject, category, changes !== undefined);
  if (path === "/users") return users(query);
  if (path === "/app") return wireApp(environment, world.categories);
  const [receiptId] = match(/^\/consents\/(rcpt_\w+)$/);
  if (receiptId) return wireReceipt(found(world.consents.get(receiptId)));
  const [sessionId = ""] = match(/^\/connect\/sessions\/(cs_\w+)$/);
  return sessionBody(query, found(world.sessions.get(sessionId)));
}
