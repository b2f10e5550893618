import { HooksError, propertyOf } from "../../errors/hooks-error";
import { storeFailure, storeUnavailable } from "../../store/errors";

// The SQLSTATEs that the store acts on. Those in class HK are raised by its own routines.
export const CLAIM_LOST = "HK001";
export const NEEDS_TRANSACTION = "HK002";
export const READ_ONLY = "25006";
export const IN_FAILED_TRANSACTION = "25P02";
export const INVALID_CURSOR_NAME = "34000";
export const SERIALIZATION_FAILURE = "40001";
export const DEADLOCK = "40P01";
export const INSUFFICIENT_PRIVILEGE = "42501";
export const UNDEFINED_TABLE = "42P01";
export const LOCK_NOT_AVAILABLE = "55P03";

export const IDLE_ADVICE =
  "A callback of `transaction`, or a mirror's `apply`, may go no longer than `idleTimeoutMs` without a statement. " +
  "Do slow work before it, or raise that option of `postgresStore`.";

const MISSING =
  "Its tables or routines are missing. If they were dropped, restart so that they are made again.";

/** By SQLSTATE, or by its class. */
const ADVICE: Readonly<Record<string, string>> = {
  [READ_ONLY]:
    "The connection reaches a standby or is read-only. Give the store a connection to the primary.",
  "25P03": `The server ended an idle transaction. ${IDLE_ADVICE}`,
  "3D000": "The database does not exist.",
  "3F000": MISSING,
  "42883": MISSING,
  [UNDEFINED_TABLE]: MISSING,
  "53300": "The server has no connections left. Shrink the pools, or add a pooler.",
  [LOCK_NOT_AVAILABLE]: "Another transaction held a lock on the store's tables for too long.",
  "57014": "The statement was cancelled, as by `statement_timeout`.",
  "08": "The connection failed. Check the server and any pooler.",
  "28": "The server refused the client's credentials.",
  "40": "It collided with another transaction.",
  "53": "The server is out of memory or disk space.",
  "57": "The server is starting or stopping, or ended the connection.",
};

/** Finds the server's code in an error of any supported client. ORMs wrap the server's error in their own. */
export function sqlState(error: unknown): string | undefined {
  for (let depth = 0, each = error; each && depth < 5; depth++) {
    const code =
      propertyOf(each, "originalCode") ?? (propertyOf(each, "severity") && propertyOf(each, "code"));
    if (typeof code === "string" && /^[\dA-Z]{5}$/.test(code)) return code;
    each = propertyOf(each, "cause") ?? propertyOf(propertyOf(each, "meta"), "driverAdapterError");
  }
  return undefined;
}

/** Whether the connection or the server failed, as opposed to the statement. */
export function isOutage(error: unknown): boolean {
  const state = sqlState(error);
  return state === undefined || /^(08|53|57|58|25P03)/.test(state);
}

export function postgresFailure(error: unknown, quotedSchema: string): HooksError {
  const state = sqlState(error);
  if (state === undefined) return storeFailure(error);
  if (state === INSUFFICIENT_PRIVILEGE) {
    const message =
      `This role may not use the store. Run: GRANT USAGE ON SCHEMA ${quotedSchema} TO <role>; ` +
      `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA ${quotedSchema} TO <role>; ` +
      `GRANT EXECUTE ON ALL ROUTINES IN SCHEMA ${quotedSchema} TO <role>;`;
    return new HooksError("store_forbidden", message, { status: 503 });
  }
  const advice = ADVICE[state] ?? ADVICE[state.slice(0, 2)] ?? "The server's log has the message.";
  return storeUnavailable(`The store failed (SQLSTATE ${state}). ${advice}`);
}
