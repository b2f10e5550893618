import type { Settlement, TakenEvent } from "../../store/contract";
import type { TakeSummary } from "./encoding";

/** A healthy index gives its first due row in a fraction of this. */
const SLOW_SCAN_MS = 2;
/** Full scans of a slow index get about this share of the time, but come at least every `LONGEST_GAP_MS`. */
const FULL_SCAN_SHARE = 1 / 20;
const LONGEST_GAP_MS = 3000;
/** An event's time is taken a little before its commit shows it. */
const COMMIT_DELAY_MS = 50;
const RECOVER_EVERY_MS = 1000;
const MOST_TOKENS = 10_000;

/**
 * What one process remembers between takes from one queue: whose turn it is, and where to start looking.
 *
 * While an old snapshot is open anywhere in the database, the index keeps an entry for every finished event,
 * and a scan from its start walks them all. So once such scans are slow, most takes start where the last one
 * found work. An event that this process puts back in line moves that place back, and an occasional full scan
 * finds any other that is behind it.
 */
export class QueueCursor {
  lastTenant = "";
  #fromMs = 0;
  #rewindToMs = Infinity;
  #lastScanMs = 0;
  #fullScanDueAt = 0;
  #recoverDueAt = 0;
  #wasShort = true;
  /** When the oldest event of each recent take was received, which is where its line resumes. */
  readonly #oldestByToken = new Map<string, number>();

  /** Where the next take starts, on the server's clock. */
  start(): number {
    const fromMs = Date.now() < this.#fullScanDueAt ? Math.min(this.#fromMs, this.#rewindToMs) : 0;
    this.#rewindToMs = Infinity;
    return fromMs;
  }

  /** Whether the next take should look for stranded lines. There are few lines to visit when little is due. */
  shouldRecover(): boolean {
    if (!this.#wasShort || Date.now() < this.#recoverDueAt) return false;
    this.#recoverDueAt = Date.now() + RECOVER_EVERY_MS;
    return true;
  }

  advance({ nowMs, firstDueMs, scanMs, lastTenant }: TakeSummary, fromMs: number, wasShort: boolean): void {
    this.lastTenant = lastTenant;
    this.#wasShort = wasShort;
    this.#fromMs = Math.min(firstDueMs, nowMs - COMMIT_DELAY_MS);
    if (fromMs > 0) return;
    // Of two scans, so that one hiccup changes nothing.
    const costMs = Math.min(scanMs, this.#lastScanMs);
    this.#lastScanMs = scanMs;
    this.#fullScanDueAt =
      costMs < SLOW_SCAN_MS ? 0 : Date.now() + Math.min(costMs / FULL_SCAN_SHARE, LONGEST_GAP_MS);
  }

  taken(token: string, events: readonly TakenEvent[]): void {
    if (this.#fullScanDueAt === 0 || events.length === 0) return;
    if (this.#oldestByToken.size >= MOST_TOKENS) this.#oldestByToken.clear();
    this.#oldestByToken.set(token, Math.floor(Math.min(...events.map(({ receivedAtMs }) => receivedAtMs))));
  }

  settled(settlements: readonly Settlement[]): void {
    if (this.#fullScanDueAt === 0) return;
    for (const { token, to } of settlements) {
      if (to !== "running")
        this.#rewindToMs = Math.min(this.#rewindToMs, this.#oldestByToken.get(token) ?? Infinity);
    }
  }
}
