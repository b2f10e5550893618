import { HooksError } from "../errors/hooks-error";
import type { Api, ApiAnswer, ApiRequest } from "../http/api";

/** What a check found out about one thing that the SDK takes to be true of a provider. */
export interface CheckedFact {
  /** A stable name. */
  name: string;
  /** The fact, in words. */
  statement: string;
  /** Whether the provider's answers bore it out. */
  status: "holds" | "does_not_hold" | "untested";
  /** What was seen instead, or what a test would take. */
  note?: string;
  /** What to set or do if it does not hold. */
  override: string;
}

/** The result of a client's `check`. It has no token, address, id or content, so it can go into a bug report. */
export interface CheckReport {
  /** The provider's name. */
  provider: string;
  /** Whether no fact was found not to hold. */
  ok: boolean;
  /** The requests that it took, retries included. */
  requests: number;
  /** Every fact, always in the same order. */
  facts: CheckedFact[];
}

/** A fact to check. */
export interface FactDefinition extends Pick<CheckedFact, "statement" | "override"> {
  /** The note for when nothing is found out. */
  needs: string;
}

/** Collects what one run of a check finds. */
export interface Checklist<Name extends string> {
  /**
   * Sends a request. The provider's refusal of it is an answer too, and is given. A failure that says nothing
   * of the facts rejects: a bad token, the network, the rate limit or a 5xx.
   */
  ask(request: Omit<ApiRequest, "signal" | "meter">): Promise<ApiAnswer | HooksError>;
  /** Records a finding. One failure outweighs any success. The note, shown only for a failure, must hold nothing private. */
  record(name: Name, holds: boolean, note: string): void;
  /** The findings so far. */
  report(): CheckReport;
}

/** How an answer to {@link Checklist.ask} reads in a note. */
export function outcomeOf(answer: ApiAnswer | HooksError): string {
  if (!(answer instanceof HooksError)) return "a success";
  return [answer.status, answer.details?.providerCode].filter(Boolean).join(" ");
}

/** Starts a run of a provider's check, with every fact untested. */
export function createChecklist<Name extends string>(
  provider: string,
  definitions: Readonly<Record<Name, FactDefinition>>,
  api: Api,
  signal: AbortSignal | undefined,
): Checklist<Name> {
  const meter = { requests: 0, rateLimitWaitMs: 0 };
  const findings = new Map<string, Pick<CheckedFact, "status" | "note">>();
  return {
    ask: (request) =>
      api.request({ ...request, signal, meter }).catch((error: unknown) => {
        if (!(error instanceof HooksError) || error.code !== "api_error") throw error;
        const { status = 0 } = error;
        if (status < 400 || status >= 500 || [401, 407, 408].includes(status)) throw error;
        return error;
      }),
    record(name, holds, note) {
      if (findings.get(name)?.status === "does_not_hold") return;
      findings.set(name, holds ? { status: "holds" } : { status: "does_not_hold", note });
    },
    report() {
      const facts = Object.entries<FactDefinition>(definitions).map(
        ([name, { statement, override, needs }]): CheckedFact => ({
          name,
          statement,
          ...(findings.get(name) ?? { status: "untested", note: needs }),
          override,
        }),
      );
      const ok = facts.every(({ status }) => status !== "does_not_hold");
      return { provider, ok, requests: meter.requests, facts };
    },
  };
}
