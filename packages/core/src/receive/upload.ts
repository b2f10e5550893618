import { HooksError } from "../errors/hooks-error";
import { type BodyCollector, bodyTooLarge } from "./incoming";

/** A body this small costs no more than its connection does, so it is never counted or turned away. */
const FREE_BYTES = 16 * 1024;
/** For all larger bodies that are not yet verified, on every endpoint of the process. */
const MAX_UNVERIFIED_BYTES = 64 * 1024 * 1024;
const NO_BYTES: Uint8Array = new Uint8Array(0);

/** The uploads that are counted, oldest first. */
const counted = new Set<Upload>();
let countedBytes = 0;

function noRoom(): HooksError {
  const message =
    "Too many large bodies are arriving or waiting to be verified. The answer was 503, so the provider will " +
    "try again. If they come from strangers, limit connections in your proxy.";
  return new HooksError("overloaded", message, { status: 503 });
}

/**
 * One request's body, from its first byte until it is verified. When memory runs short the oldest upload
 * is dropped, not the newest, so that slow ones cannot keep a real delivery out.
 */
export class Upload implements BodyCollector {
  onStop: ((reason: Error) => void) | undefined;
  readonly #maxBytes: number;
  readonly #deadlineMs: number;
  #buffer = NO_BYTES;
  #size = 0;
  #countedBytes = 0;
  #keptUntil = 0;
  #stoppedBy: Error | undefined;

  constructor(maxBytes: number, deadlineMs: number) {
    this.#maxBytes = maxBytes;
    this.#deadlineMs = deadlineMs;
  }

  add(chunk: Uint8Array): void {
    if (this.#stoppedBy) return;
    const size = this.#size + chunk.length;
    if (size > this.#maxBytes) {
      this.stop(bodyTooLarge(this.#maxBytes));
    } else if (this.#size === 0) {
      // Most bodies are one chunk, and are never copied.
      if (this.#reserve(size)) this.#buffer = chunk;
    } else if (size <= this.#buffer.length || this.#grow(size)) {
      // Copied, since a chunk kept as an object of its own can cost hundreds of times its size.
      this.#buffer.set(chunk, this.#size);
    }
    this.#size = size;
  }

  bytes(): Uint8Array {
    if (this.#stoppedBy) throw this.#stoppedBy;
    return this.#size === this.#buffer.length ? this.#buffer : this.#buffer.slice(0, this.#size);
  }

  /** Counts the whole body while it is verified. Dropping it then would free nothing, so it keeps its place. */
  keep(body: Uint8Array): void {
    if (body.length > this.#maxBytes) throw bodyTooLarge(this.#maxBytes);
    this.#buffer = NO_BYTES;
    this.onStop = undefined;
    if (this.#stoppedBy || !this.#reserve(body.length)) throw this.#stoppedBy;
    // Not for ever: on workerd a cancelled request runs no further, and so never releases its place.
    if (this.#countedBytes > 0) this.#keptUntil = Date.now() + this.#deadlineMs;
  }

  /** Frees the body, and ends the reading if that is still going on. */
  stop(reason: Error): void {
    this.#stoppedBy ??= reason;
    this.release();
    this.onStop?.(reason);
  }

  release(): void {
    this.#buffer = NO_BYTES;
    if (this.#countedBytes === 0) return;
    countedBytes -= this.#countedBytes;
    this.#countedBytes = 0;
    counted.delete(this);
  }

  #grow(size: number): boolean {
    const capacity = Math.min(Math.max(size, 2 * this.#size), this.#maxBytes);
    if (!this.#reserve(capacity)) return false;
    const grown = new Uint8Array(capacity);
    grown.set(this.#buffer.subarray(0, this.#size));
    this.#buffer = grown;
    return true;
  }

  /** Makes room for this upload to hold `bytes`. Gives `false` if it had to go itself. */
  #reserve(bytes: number): boolean {
    if (bytes <= FREE_BYTES) return true;
    countedBytes += bytes - this.#countedBytes;
    this.#countedBytes = bytes;
    counted.add(this);
    const limit = Math.max(MAX_UNVERIFIED_BYTES, this.#maxBytes);
    for (const upload of counted) {
      if (countedBytes <= limit) break;
      if (upload.#keptUntil <= Date.now()) upload.stop(noRoom());
    }
    return this.#stoppedBy === undefined;
  }
}
