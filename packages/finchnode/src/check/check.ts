import type { CheckReport } from "@hooks/core";
import {
  type Api,
  type Checklist,
  createChecklist,
  HooksError,
  isObject,
  nonBlank,
  outcomeOf,
  refuseUnknownOptions,
} from "@hooks/core/provider";
import type { ZodType } from "zod";
import { environmentOf } from "../catch-up/identity";
import { isAccessEnded, isCursorRejected } from "../endpoints";
import { type Category, finchnodeRecordSchema, finchnodeRecordSchemas } from "../records";
import { consentReceiptSchema, finchnodeUserSchema } from "../resources";
import { FACTS } from "./facts";

/** The options of a FinchNode client's `check`. */
export interface FinchnodeCheckOptions {
  /** The category to read, of the first listed subject who shares it. Default: that subject's first. */
  category?: Category;
  /** A subject all of whose consent has ended, to see how FinchNode says so. Default: none. */
  endedSubject?: string;
  /** Stops the check. Default: none. */
  signal?: AbortSignal;
}

type Json = Record<string, unknown>;
type Fact = keyof typeof FACTS;
type Findings = Checklist<Fact>;

const objectOf = (value: unknown): Json => (isObject(value) ? value : {});
const objectsIn = (value: unknown): Json[] => (Array.isArray(value) ? value.map(objectOf) : []);
const namesIn = (value: unknown): string[] => (Array.isArray(value) ? value.map(String) : []);

/** Reads a body. If the request is refused, the fact that it was to test does not hold. */
async function read(
  { ask, record }: Findings,
  fact: Fact,
  path: string[],
  query?: Record<string, string>,
): Promise<Json | undefined> {
  const answer = await ask({ path, query });
  if (!(answer instanceof HooksError)) return objectOf(answer.body);
  record(fact, false, `The request was answered with ${outcomeOf(answer)}.`);
  return undefined;
}

function checkShape({ record }: Findings, what: string, schema: ZodType, value: unknown): void {
  const { error } = schema.safeParse(value);
  // A path names only fields of our own schema.
  record("shapes", !error, `The \`${error?.issues[0]?.path.join(".")}\` of ${what} does not fit.`);
}

async function checkRefusal(findings: Findings, fact: Fact, path: string[], status: number): Promise<void> {
  const answer = await findings.ask({ path, query: { limit: 1 } });
  const holds = answer instanceof HooksError && answer.status === status && isAccessEnded(answer);
  findings.record(fact, holds, `It was answered with ${outcomeOf(answer)}.`);
}

/** Gives the records of the listing's first page. */
async function checkFeed(findings: Findings, subject: string, category: string): Promise<Json[]> {
  const { ask, record } = findings;
  const path = ["users", subject, "records", category];
  const listing = await read(findings, "listing_meta", path);
  if (listing === undefined) return [];
  const { syncStatus, missingCategories, changeCursor } = objectOf(listing.meta);
  record(
    "listing_meta",
    typeof syncStatus === "string" && Array.isArray(missingCategories),
    "One of them is absent.",
  );
  const records = objectsIn(listing.data);
  const schema = new Map<string, ZodType>(Object.entries(finchnodeRecordSchemas)).get(category);
  for (const each of records) checkShape(findings, "a record", schema ?? finchnodeRecordSchema, each);

  if (typeof changeCursor === "string") {
    const feed = await read(findings, "change_cursor", [...path, "changes"], { cursor: changeCursor });
    record("change_cursor", typeof feed?.nextCursor === "string", "The feed gave no `nextCursor`.");
  } else record("change_cursor", false, "The listing had no `meta.changeCursor`.");
  const answer = await ask({ path: [...path, "changes"], query: { cursor: "not-a-cursor", limit: 1 } });
  record("rejected_cursor", isCursorRejected(answer), `It was answered with ${outcomeOf(answer)}.`);
  return records;
}

async function checkSubject(findings: Findings, user: Json, category: string): Promise<void> {
  const { record } = findings;
  const subject = String(user.id);
  const sources = (await checkFeed(findings, subject, category)).map(({ source }) => source).filter(Boolean);
  const systems = objectsIn(user.sources).map(({ system }) => system);
  for (const source of sources)
    record("source_names", systems.includes(source), "The user list names it otherwise.");

  const snapshot = await read(findings, "snapshot_categories", ["users", subject, "records"], {
    categories: category,
  });
  if (snapshot === undefined) return;
  const receipts = objectsIn(objectOf(snapshot.consent).receipts);
  const [first] = receipts;
  const others = namesIn(user.categories).filter((name) => name !== category);
  const isLimited = !others.some((name) => name in objectOf(snapshot.data));
  record("snapshot_categories", isLimited, "It had other categories too.");
  record("snapshot_categories", typeof first?.id === "string", "It listed no receipt.");
  if (typeof first?.id !== "string") return;
  for (const source of sources) {
    record(
      "source_names",
      receipts.some((each) => each.source === source),
      "The snapshot's receipts name it otherwise.",
    );
  }

  const receipt = await read(findings, "shapes", ["consents", first.id]);
  if (receipt === undefined) return;
  checkShape(findings, "a receipt", consentReceiptSchema, receipt);
  if (receipt.source && sources.length > 0) {
    record("source_names", receipt.source === first.source, "A receipt names it otherwise.");
  }
}

/** Makes up to nine requests, apart from retries. */
export async function check(api: Api, options: FinchnodeCheckOptions = {}): Promise<CheckReport> {
  refuseUnknownOptions("check", options, { category: true, endedSubject: true, signal: true });
  const wanted =
    options.category === undefined ? undefined : nonBlank("category", options.category).trim().toLowerCase();
  const ended =
    options.endedSubject === undefined ? undefined : nonBlank("endedSubject", options.endedSubject).trim();
  const findings = createChecklist("FinchNode", FACTS, api, options.signal);
  const { ask, record } = findings;

  // If this is refused, the address or the application is wrong, which says nothing of the facts.
  const answer = await ask({ path: ["app"] });
  if (answer instanceof HooksError) throw answer;
  const app = objectOf(answer.body);
  if (typeof app.environment === "string") {
    const expected = environmentOf(await api.token());
    record(
      "key_environment",
      app.environment === expected,
      `This key does not read the ${expected} environment.`,
    );
  }

  const list = await read(findings, "shapes", ["users"], { limit: "100" });
  const limit = api.rateLimit()?.limit;
  record("rate_headers", limit !== undefined, "No answer stated a limit.");
  if (limit !== undefined) record("rate_limit", limit === 300, `It is ${limit}.`);
  if (!Array.isArray(list?.data)) record("shapes", false, "The user list has no `data`.");
  for (const user of objectsIn(list?.data)) checkShape(findings, "a user", finchnodeUserSchema, user);
  const users = objectsIn(list?.data).filter(({ id }) => typeof id === "string");

  const sharer = users.find(({ categories }) => wanted === undefined || namesIn(categories).includes(wanted));
  const category = wanted ?? namesIn(sharer?.categories)[0];
  if (sharer && category) await checkSubject(findings, sharer, category);

  const allowed = namesIn(app.categories);
  const [unshared] = users.flatMap(({ id, categories }) =>
    allowed
      .filter((name) => !namesIn(categories).includes(name))
      .map((name) => ["users", String(id), "records", name]),
  );
  if (unshared) await checkRefusal(findings, "scope_exceeded", unshared, 403);
  if (ended)
    await checkRefusal(findings, "consent_inactive", ["users", ended, "records", allowed[0] ?? "labs"], 410);
  return findings.report();
}
