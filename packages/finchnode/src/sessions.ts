import { assertOption, nonBlank, refuseUnknownOptions, wholeNumber } from "@hooks/core/provider";
import * as z from "zod";
import { type Call, reader, readSession } from "./endpoints";
import { text, textOrNull } from "./fields";
import type { Category } from "./records";
import type { ConnectSession } from "./resources";

/** What to ask of a patient. */
export interface CreateSessionOptions {
  /** Your own opaque reference for the patient, of up to 200 characters. Never a name, an address or health data. Default: none. */
  externalId?: string;
  /** What to ask for, from your application's allowlist. Default: FinchNode's choice. */
  categories?: readonly Category[];
  /** Whether the source is read once or kept in step. Default: FinchNode's choice. */
  syncMode?: "one-time" | "continuous";
  /** How long the consent lasts, from 1 to 730. Default: 365. */
  durationDays?: number;
  /** Where the patient goes afterwards. Default: none. */
  returnUrl?: string | URL;
  /**
   * Calls with the same key and options give the same session; with other options they fail with
   * `idempotency_conflict`. Up to 200 ASCII characters. Default: a random key, which covers this call's own retries.
   */
  idempotencyKey?: string;
  /** Stops the request. The session may have been made all the same. Default: none. */
  signal?: AbortSignal;
}

/** A Connect session as it is first given, with its address. */
export interface NewConnectSession extends ConnectSession {
  /** Where to send the patient. */
  url: string;
}

const readNewSession = reader<NewConnectSession>("a session", () =>
  z.object({ id: text, status: text, subject: textOrNull, url: text }),
);

function cleanCategories(categories: readonly string[]): string[] {
  assertOption(
    Array.isArray(categories) && categories.length > 0,
    "`categories` must list at least one category.",
  );
  return [...new Set(categories.map((name) => nonBlank("categories", name).trim().toLowerCase()))];
}

/** Checked here, because FinchNode's own explanation of a 400 may quote the request and is not passed on. */
function bodyOf({ externalId, categories, syncMode, durationDays, returnUrl }: CreateSessionOptions): object {
  assertOption(
    externalId === undefined || (typeof externalId === "string" && [...externalId].length <= 200),
    "`externalId` must be a string of up to 200 characters.",
  );
  assertOption(
    syncMode === undefined || syncMode === "one-time" || syncMode === "continuous",
    '`syncMode` must be "one-time" or "continuous".',
  );
  assertOption(
    returnUrl === undefined || (URL.canParse(String(returnUrl)) && new URL(returnUrl).href.length <= 2048),
    "`returnUrl` must be a whole URL of up to 2,048 characters.",
  );
  return {
    externalId,
    categories: categories === undefined ? undefined : cleanCategories(categories),
    syncMode,
    durationDays: durationDays === undefined ? undefined : wholeNumber("durationDays", durationDays, 1, 730),
    returnUrl: returnUrl && new URL(returnUrl).href,
  };
}

export async function createSession(call: Call, options: CreateSessionOptions): Promise<NewConnectSession> {
  refuseUnknownOptions("createSession", options, {
    externalId: true,
    categories: true,
    syncMode: true,
    durationDays: true,
    returnUrl: true,
    idempotencyKey: true,
    signal: true,
  });
  const idempotencyKey = nonBlank("idempotencyKey", options.idempotencyKey ?? crypto.randomUUID()).trim();
  assertOption(
    /^[ -~]{1,200}$/.test(idempotencyKey),
    "`idempotencyKey` goes in a header, so it must be up to 200 printable ASCII characters. Hash any other text.",
  );
  return readNewSession(call, ["connect", "sessions"], { body: bodyOf(options), idempotencyKey });
}

export function cancelSession(call: Call, sessionId: string): Promise<ConnectSession> {
  return readSession(call, ["connect", "sessions", sessionId, "cancel"], { method: "POST" });
}
