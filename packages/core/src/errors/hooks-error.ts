/** Every code that these packages raise. They are stable; the error codes guide gives each one's cause and fix. */
export type HooksErrorCode =
  | "invalid_option"
  | "invalid_secret"
  | "secret_unavailable"
  | "signature_missing"
  | "signature_malformed"
  | "signature_mismatch"
  | "signature_expired"
  | "handshake"
  | "body_not_raw"
  | "body_compressed"
  | "body_too_large"
  | "body_unreadable"
  | "event_id_missing"
  | "event_id_mismatch"
  | "event_unrecognized"
  | "method_not_allowed"
  | "scope_missing"
  | "key_too_long"
  | "in_progress"
  | "deadline_reached"
  | "overloaded"
  | "closing"
  | "handler_timeout"
  | "lease_lost"
  | "transaction_misused"
  | "dead_letter"
  | "store_unavailable"
  | "store_unsupported"
  | "store_unsafe"
  | "store_version"
  | "store_forbidden"
  | "store_nonconforming"
  | "invalid_token"
  | "api_error"
  | "api_unreachable"
  | "api_unreadable"
  | "rate_limited"
  | "position_conflict"
  | "budget_exhausted"
  | "change_refused"
  | "listing_incomplete"
  | "scan_unsettled"
  | "cursor_rejected"
  | "result_cap_exceeded"
  | "feeds_failed"
  | "subject_not_found"
  | "subject_unknown";

/** What a {@link HooksError} can carry besides its code and message. */
export interface HooksErrorFields {
  /** For a refused delivery, the HTTP status to answer with. For `api_error` and `rate_limited`, the provider's status. */
  status?: number;
  /** When the provider allows the next request. */
  retryAt?: Date;
  /** Facts for programs, such as `providerCode` and `requestId`. Never a payload, a secret or a key. */
  details?: Readonly<Record<string, unknown>>;
}

const brand = Symbol.for("@hooks/HooksError");

/** Reads a property of something that was thrown, which may be anything, and may throw when read. */
export function propertyOf(thrown: unknown, name: string | symbol): unknown {
  try {
    return Object(thrown)[name];
  } catch {
    return undefined;
  }
}

/**
 * Every error that these packages raise. `instanceof` also recognises one from another copy of the
 * package, such as the CommonJS build.
 *
 * @example
 * ```ts
 * import { HooksError } from "@hooks/core";
 *
 * function statusFor(error: unknown): number {
 *   return error instanceof HooksError ? (error.status ?? 500) : 500;
 * }
 * ```
 */
export class HooksError extends Error {
  /** A stable name for the cause. */
  readonly code: HooksErrorCode;
  /** For a refused delivery, the HTTP status to answer with. For `api_error` and `rate_limited`, the provider's status. */
  declare readonly status?: number;
  /** When the provider allows the next request. */
  declare readonly retryAt?: Date;
  /** Facts for programs, such as `providerCode` and `requestId`. Never a payload, a secret or a key. */
  declare readonly details?: Readonly<Record<string, unknown>>;

  /** Makes an error. The message should name the cause and the fix. */
  constructor(code: HooksErrorCode, message: string, fields?: HooksErrorFields) {
    super(message);
    this.code = code;
    Object.assign(this, fields);
  }

  /** @hidden */
  static override [Symbol.hasInstance](value: unknown): value is HooksError {
    return propertyOf(value, brand) === true;
  }

  static {
    Object.defineProperties(HooksError.prototype, {
      name: { value: "HooksError", writable: true },
      [brand]: { value: true },
    });
  }
}

/** An error's name or code, if it is one plain word. */
export function safeProperty(error: unknown, name: "name" | "code"): string | undefined {
  const word = propertyOf(error, name);
  return typeof word === "string" && /^[\w.-]{1,64}$/.test(word) ? word : undefined;
}

/** Names a foreign error by its class and code alone, because its message may quote private input. */
export function errorLabel(error: unknown): string {
  const words = [safeProperty(error, "name"), safeProperty(error, "code")].filter(Boolean);
  return words.join(" ") || `a thrown ${typeof error}`;
}
