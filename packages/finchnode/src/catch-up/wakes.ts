import type { Wake } from "@hooks/core/provider";
import type { Notice } from "../consent";
import { Agenda } from "./agenda";
import { applyDeletion, erasure } from "./deletion";
import { throwIfAny } from "./failures";
import { type Run, type RunStep, savedFeeds, subjectKey } from "./run";
import { work } from "./work";

/** What a wake-up carries. */
export type WakeData = { subject: string; eventId?: string } & (
  | { kind: "records" | "forget" }
  | { kind: "consent"; notice: Notice }
  | { kind: "deletion"; eventId: string; requestedAtMs: number }
);

type OurWake = Wake & { data: WakeData };

/** Holds the wake-ups for which a subject's saved jobs were planned. */
function plannedKey(subject: string): string[] {
  return [...subjectKey(subject), "woken"];
}

async function forget(run: Run, subject: string, wakes: OurWake[]): Promise<RunStep> {
  const feeds = await savedFeeds(run.state, [subject]);
  return {
    changes: feeds.map((feed) => ({ type: "access_ended", ...feed })),
    save: await erasure(run, subject),
    done: wakes.map((wake) => wake.key),
  };
}

/** Reads the subjects that the wake-ups name, and no others. */
export async function* readWakes(run: Run, wakes: readonly Wake[]): AsyncGenerator<RunStep> {
  const bySubject = new Map<string, OurWake[]>();
  // Deletions go first, since they need no API.
  for (const wake of wakes as OurWake[]) {
    const { data } = wake;
    if (data.kind === "deletion") yield* applyDeletion(run, data.subject, data.eventId, data.requestedAtMs);
    bySubject.set(data.subject, [...(bySubject.get(data.subject) ?? []), wake]);
  }

  const agenda = new Agenda(run, "events");
  const planned: [string[], string][] = [];
  for (const [subject, own] of bySubject) {
    if (own.some(({ data }) => data.kind === "forget")) {
      yield await forget(run, subject, own);
    } else if (run.selection.has({ subject })) {
      await agenda.load(subject);
      const purpose = JSON.stringify(own.map(({ key, data }) => [key, data.eventId]).sort());
      if (agenda.jobs(subject).length > 0 && (await run.state.get(plannedKey(subject))) === purpose) continue;
      agenda.clear(subject);
      const notices = own.flatMap(({ data }) => (data.kind === "consent" ? data.notice : []));
      agenda.put({ subject, notices });
      planned.push([plannedKey(subject), purpose]);
    }
  }
  yield* agenda.flush(planned);

  const failures = yield* work(run, agenda, (subject) => ({
    save: [[plannedKey(subject), null]],
    done: bySubject.get(subject)?.map((wake) => wake.key),
  }));
  yield* agenda.flush();
  throwIfAny(failures);
}
