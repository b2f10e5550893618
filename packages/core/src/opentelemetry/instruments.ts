import type { Attributes, Counter, Histogram, MeterProvider, ObservableCounter } from "@opentelemetry/api";
import type { ErrorSummary } from "../errors/redact";
import type { Fact } from "../observe/facts";
import type { Work } from "../observe/observer";
import { answerAttributes, boundedErrorType, messagingAttributes, SCOPE } from "./attributes";
import { addGauges } from "./gauges";
import { Tally } from "./tally";

/** In seconds, as the messaging and HTTP conventions advise. */
const DURATIONS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];
const AGES = [0.01, 0.1, 0.25, 1, 5, 15, 60, 300, 900, 3600, 21_600, 86_400];
const COMMIT_SAMPLE_GAP_MS = 10;

const made = new WeakMap<MeterProvider, Instruments>();

/** The metrics. No label holds an id, a tenant, or anything else that a sender can choose. */
export class Instruments {
  readonly #events: Tally<[name: string, outcome: string, eventType: string | undefined]>;
  readonly #sent: Tally<[name: string]>;
  readonly #refusals: Counter;
  readonly #errors: Counter;
  readonly #consumed: Counter;
  readonly #waits: Counter;
  readonly #changes: Counter;
  readonly #failures: Counter;
  readonly #deletions: Histogram;
  readonly #commits: Histogram;
  readonly #processing: Histogram;
  readonly #age: Histogram;
  readonly #requests: Histogram;
  /** For each inbox, when another delivery may be timed. */
  readonly #timeNextAt = new Map<string, number>();

  /** One set for each provider, however many observers are made. */
  static of(provider: MeterProvider): Instruments {
    let instruments = made.get(provider);
    if (instruments === undefined) {
      instruments = new Instruments(provider);
      made.set(provider, instruments);
    }
    return instruments;
  }

  private constructor(provider: MeterProvider) {
    const meter = provider.getMeter(SCOPE);
    const counter = (name: string, unit: string, description: string): Counter =>
      meter.createCounter(name, { unit, description });
    const seconds = (name: string, description: string, explicitBucketBoundaries = DURATIONS): Histogram =>
      meter.createHistogram(name, { unit: "s", description, advice: { explicitBucketBoundaries } });
    const observable = (name: string, unit: string, description: string): ObservableCounter =>
      meter.createObservableCounter(name, { unit, description });
    this.#events = new Tally(
      observable("hooks.events", "{event}", "What happened to events."),
      (name, outcome, eventType) => ({
        "hooks.name": name,
        "hooks.outcome": outcome,
        ...(eventType && { "hooks.event.type": eventType }),
      }),
    );
    this.#sent = new Tally(
      observable("messaging.client.sent.messages", "{message}", "Deliveries that an inbox tried to commit."),
      (name) => messagingAttributes({ type: "enqueue", name }),
    );
    this.#refusals = counter("hooks.refusals", "{request}", "Answers other than 2xx.");
    this.#errors = counter("hooks.errors", "{error}", "Errors passed to onError.");
    this.#consumed = counter("messaging.client.consumed.messages", "{message}", "Events given to a handler.");
    this.#waits = counter("hooks.api.wait.time", "s", "Time that API requests waited.");
    this.#changes = counter("hooks.mirror.changes", "{change}", "Changes that mirrors applied.");
    this.#failures = counter(
      "hooks.mirror.failures",
      "{failure}",
      "Reads and writes of mirrors that failed.",
    );
    this.#deletions = seconds(
      "hooks.mirror.deletion.duration",
      "Time to apply a deletion or ended consent.",
      AGES,
    );
    this.#commits = seconds("hooks.inbox.commit.duration", "Time to commit a delivery to the inbox.");
    this.#processing = seconds("messaging.process.duration", "Time in a handler.");
    this.#age = seconds("hooks.inbox.handled_age", "Time from storing an event to completing it.", AGES);
    this.#requests = seconds("hooks.api.request.duration", "Time for one try of an API request.");
    addGauges(provider, (name, error) => this.count({ type: "error", kind: "store", name, error }));
  }

  count(fact: Fact): void {
    const labels: Attributes = { "hooks.name": fact.name };
    switch (fact.type) {
      case "refused":
        this.#refusals.add(1, {
          ...labels,
          "http.response.status_code": fact.status,
          "error.type": fact.code,
        });
        break;
      case "error":
        this.#errors.add(1, {
          ...labels,
          "hooks.kind": fact.kind,
          "error.type": boundedErrorType(fact.error),
        });
        break;
      case "applied":
        for (const effect of ["upsert", "delete", "drop"] as const) {
          this.#changes.add(fact[`${effect}s`], {
            ...labels,
            "hooks.priority": fact.priority,
            "hooks.effect": effect,
          });
        }
        break;
      case "deletion_applied":
        this.#deletions.record(fact.ageMs / 1000, { ...labels, "hooks.priority": fact.priority });
        break;
      case "task_failed":
        this.#failures.add(1, {
          ...labels,
          "hooks.priority": fact.priority,
          "error.type": boundedErrorType(fact.error),
        });
        break;
      case "wait":
        this.#waits.add(fact.durationMs / 1000, { ...labels, "hooks.reason": fact.reason });
        break;
      case "request":
        this.#requests.record(fact.durationMs / 1000, {
          ...labels,
          "http.request.method": fact.method,
          ...answerAttributes(fact),
        });
        break;
      default:
        if (fact.type === "handled" && fact.ageMs !== undefined) this.#age.record(fact.ageMs / 1000, labels);
        this.#events.add(fact.name, fact.type, "eventType" in fact ? fact.eventType : undefined);
    }
  }

  /** Counts some work as it starts. If it is to be timed, gives what to call when it ends. */
  start(work: Work): ((error: ErrorSummary | undefined) => void) | undefined {
    if (!("events" in work)) return undefined;
    const startedAt = performance.now();
    if (work.type === "enqueue") {
      this.#sent.add(work.name);
      return this.#timeCommit(work.name, startedAt);
    }
    this.#consumed.add(work.events.length, messagingAttributes(work));
    return (error) => {
      const labels = {
        ...messagingAttributes(work),
        ...(error && { "error.type": boundedErrorType(error) }),
      };
      this.#processing.record((performance.now() - startedAt) / 1000, labels);
    };
  }

  /** A record of every delivery would slow them, so a busy inbox's are sampled. */
  #timeCommit(name: string, startedAt: number): (() => void) | undefined {
    if (startedAt < (this.#timeNextAt.get(name) ?? 0)) return undefined;
    this.#timeNextAt.set(name, startedAt + COMMIT_SAMPLE_GAP_MS);
    return () => this.#commits.record((performance.now() - startedAt) / 1000, { "hooks.name": name });
  }
}
