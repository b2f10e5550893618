import { errorLabel, HooksError } from "../errors/hooks-error";
import { safeSummary } from "../errors/report";
import { isUrgent } from "./admission";
import { tellFailed } from "./facts";
import { backoffMs, type Plan } from "./plan";
import type { Entry, Failure, Queue } from "./queue";
import type { Settings } from "./settings";
import { Refusal } from "./target";

/** This many new failures with no success between them look like an outage. */
export const FAILURES_IN_AN_OUTAGE = 10;
/** However many tasks are failing, in the long run one is retried at most this often. */
const RETRY_GAP_MS = 5000;
const LISTED_FAILURES = 100;

/** Hears of each error, and whether it failed a task. */
export type OnTurnError = (error: unknown, failed: boolean) => void;

/** What `status()` shows of the failing tasks. */
export interface FailingSummary {
  count: number;
  first: (Failure & { about: Entry["about"]; retryAt: number })[];
}

export function summaryOf({ failing }: Queue): FailingSummary | null {
  if (failing.size === 0) return null;
  const first = [...failing]
    .map(({ about, priority, saved }) => ({
      about,
      priority,
      retryAt: saved.dueAt,
      ...(saved.failure as Failure),
    }))
    .sort((a, b) => Number(isUrgent(b.priority)) - Number(isUrgent(a.priority)) || a.since - b.since)
    .slice(0, LISTED_FAILURES);
  return { count: failing.size, first };
}

export function changeRefused({ about = {} }: Pick<Entry, "about">, cause: unknown): HooksError {
  const what = Object.keys(about).length > 0 ? `A change of ${JSON.stringify(about)}` : "A batch of changes";
  return new HooksError(
    "change_refused",
    `${what} was refused by \`apply\` or \`send\` (${cause instanceof HooksError ? safeSummary(cause) : errorLabel(cause)}). ` +
      "It will be tried again.",
    { details: about },
  );
}

export function codeAndMessage(error: unknown): Pick<Failure, "code" | "message"> {
  if (error instanceof HooksError) return { code: error.code, message: error.message };
  return { code: "unknown", message: errorLabel(error) };
}

function concernsEveryRequest(error: unknown): boolean {
  return error instanceof HooksError && (error.code === "invalid_token" || error.status === 401);
}

/** Records failures, chooses when to retry, and pauses the mirror when everything fails. */
export class Failures {
  readonly #settings: Settings<unknown>;
  readonly #plan: Plan;
  readonly #queue: Queue;
  readonly #onError: OnTurnError;
  readonly #inARow = { read: 0, write: 0 };

  constructor(settings: Settings<unknown>, plan: Plan, queue: Queue, onError: OnTurnError) {
    this.#settings = settings;
    this.#plan = plan;
    this.#queue = queue;
    this.#onError = onError;
  }

  get pausedUntil(): number {
    return this.#plan.pause?.until ?? 0;
  }

  report(error: unknown, failed = false): void {
    this.#plan.lastError = { at: this.#settings.now(), message: safeSummary(error) };
    this.#onError(error, failed);
  }

  succeeded(kind: "read" | "write"): void {
    this.#inARow[kind] = 0;
    if (this.#plan.pause?.kind === kind) this.#plan.pause = undefined;
  }

  /** Queues the entry as failing. Gives whether this failure was one too many, and paused the mirror. */
  record(entry: Entry, thrown: unknown, setAside = entry.saved.failure?.setAside): boolean {
    const now = this.#settings.now();
    const { intervalMs } = this.#settings;
    const refused = thrown instanceof Refusal;
    if (refused) this.#onError(thrown.error, true);
    const error = refused ? changeRefused(entry, thrown.error) : thrown;
    this.report(error, !refused);

    const before = entry.saved.failure;
    const attempts = (before?.attempts ?? 0) + 1;
    const longestMs = isUrgent(entry.priority)
      ? intervalMs
      : Math.max(intervalMs, this.#queue.failing.size * RETRY_GAP_MS);
    this.#queue.change(entry, {
      dueAt: now + backoffMs(attempts, longestMs),
      failure: { attempts, since: before?.since ?? now, ...codeAndMessage(error), setAside },
    });
    tellFailed(this.#settings, entry, attempts, error);

    const kind = refused ? "write" : "read";
    // What failed before is no news, or a few broken rows would keep the rest paused.
    if (before === undefined) this.#inARow[kind]++;
    if (this.#inARow[kind] < FAILURES_IN_AN_OUTAGE && !concernsEveryRequest(error)) return false;
    this.#inARow[kind] = 0;
    if (this.pausedUntil > now) return true;
    const count = (this.#plan.pause?.count ?? 0) + 1;
    this.#plan.pause = { kind, count, until: now + backoffMs(count, intervalMs) };
    return true;
  }
}
