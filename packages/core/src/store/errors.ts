import { errorLabel, HooksError, propertyOf } from "../errors/hooks-error";

/** Our own words for what drivers commonly report, matched against an error's code and message. */
const CAUSES: readonly (readonly [RegExp, string])[] = [
  [/ECONNREFUSED|E(HOST|NET)UNREACH|reach database/, "Nothing answers at its address. Check that it is up."],
  [/ENOTFOUND|EAI_AGAIN/, "Its host name does not resolve."],
  [/certificate|\b(SSL|TLS)\b/i, "The TLS handshake failed. Check the client's TLS settings."],
  [/password|NOAUTH|WRONGPASS|authentication/i, "It refused the client's credentials."],
  [/NOPERM/, "The user may not run the store's commands."],
  [/\bOOM\b|SQLITE_FULL|disk is full/, "It is out of memory or disk space."],
  [/read-?only/i, "It is read-only. Connect to the primary."],
  [/is locked|SQLITE_BUSY|(within|inside) a transaction/, "Another transaction kept the database locked."],
  [/SQLITE_(CORRUPT|NOTADB)|malformed|not a database/, "The file is damaged, or is no database."],
  [/after calling end|not open|is closed|CONNECTION_ENDED|been destroyed/, "Its client has been closed."],
  [
    /ETIMEDOUT|time.?out|timed out/i,
    "The client's own time limit passed. Check the server and the pool's size.",
  ],
  [/ECONNRESET|EPIPE|terminated|closed|not queryable|max retries/i, "The connection was lost."],
];

export function storeUnavailable(message: string): HooksError {
  return new HooksError("store_unavailable", message, { status: 503 });
}

/** Names the cause of a driver's error. Its message can quote stored values, so that is never repeated. */
export function storeFailure(error: unknown): HooksError {
  if (error instanceof HooksError) return error;
  const [code, message, cause] = ["code", "message", "cause"].map((name) => propertyOf(error, name));
  // An ORM's own message quotes the statement's values, which could match a pattern by chance.
  if (cause instanceof Error) return storeFailure(cause);
  const known = CAUSES.find(([pattern]) => pattern.test(`${code} ${message}`));
  const advice = known?.[1] ?? "Check the database's log, and the client given to the store.";
  return storeUnavailable(`The store failed (${errorLabel(error)}). ${advice}`);
}

export function endedByCallback(): HooksError {
  const message =
    "The callback of `transaction` committed or rolled back by itself. Throw to roll back; never commit.";
  return new HooksError("transaction_misused", message);
}

export function usedAfterCallback(): HooksError {
  const message =
    "`tx` was used after the callback of `transaction` had ended, so the statement was not run. Await every statement in the callback.";
  return new HooksError("transaction_misused", message);
}

/** Refuses data that a later release wrote. */
export function assertReadable(what: string, found: number, supported: number): void {
  if (found <= supported) return;
  const message = Number.isInteger(found)
    ? `${what} has format version ${found}, and this release reads up to ${supported}. Upgrade the @hooks packages.`
    : `${what} has a format version that is no number, so something other than @hooks wrote it.`;
  throw new HooksError("store_version", message, { status: 503 });
}
