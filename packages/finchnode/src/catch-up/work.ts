import { HooksError } from "@hooks/core/provider";
import { getAllowedCategories } from "../endpoints";
import type { Agenda, Job, JobStep } from "./agenda";
import { type FeedFailure, failureOf, isFeedError } from "./failures";
import { readFeed } from "./feed";
import { interleave } from "./interleave";
import type { Run, RunStep } from "./run";
import { findFeeds } from "./subject";

/** A job that stalled this often gets the rate budget to itself. */
const STALLS_BEFORE_RUNNING_ALONE = 2;
/** A job that stalled this often is reported, so that its task can end and the other feeds are read again. */
const MAX_STALLS = 5;
/** After this many failures in a row, check that the API is up before trying thousands more. */
const FAILURES_BEFORE_PROBE = 20;

function tooSlow(): HooksError {
  const message =
    "No pass had the time to read it, and a listing cannot be split. Give the mirror a longer time budget.";
  return new HooksError("budget_exhausted", message);
}

/** Orders the jobs so that those which used up earlier passes cannot starve the rest. */
function schedule(run: Run, agenda: Agenda): { queue: Job[]; concurrency: number } {
  for (const job of agenda.jobs()) {
    if (!job.failure && (job.stalls ?? 0) >= MAX_STALLS)
      agenda.put({ ...job, failure: failureOf(job, tooSlow()) });
  }
  const queue = agenda
    .jobs()
    .filter((job) => !job.failure)
    .sort((a, b) => (a.stalls ?? 0) - (b.stalls ?? 0));
  const concurrency = (queue[0]?.stalls ?? 0) >= STALLS_BEFORE_RUNNING_ALONE ? 1 : run.selection.concurrency;
  // Counted beforehand, since nothing can be saved once a pass is cut short.
  for (const job of queue.slice(0, concurrency)) agenda.put({ ...job, stalls: (job.stalls ?? 0) + 1 });
  return { queue, concurrency };
}

/**
 * Does the agenda's jobs, and returns the failures. Jobs that failed stay on it, ready for another try.
 * `onSubjectDone` adds to the step that finishes a subject's last job.
 */
export async function* work(
  run: Run,
  agenda: Agenda,
  onSubjectDone?: (subject: string) => Pick<RunStep, "save" | "done">,
): AsyncGenerator<RunStep, FeedFailure[]> {
  const { queue, concurrency } = schedule(run, agenda);
  for (const step of agenda.flush()) yield { ...step, bookkeeping: true };

  const start = (job: Job, signal: AbortSignal): AsyncIterator<JobStep> =>
    job.category === undefined
      ? findFeeds({ ...run, signal }, job)
      : readFeed({ ...run, signal }, { ...job, category: job.category });
  let failuresInARow = 0;

  for await (const outcome of interleave(queue, start, { concurrency, signal: run.signal })) {
    const job = outcome.task;
    if ("error" in outcome) {
      run.signal?.throwIfAborted();
      if (!isFeedError(outcome.error)) throw outcome.error;
      agenda.put({ ...job, failure: failureOf(job, outcome.error) });
      yield* agenda.flush();
      if (outcome.error.status !== 404 && ++failuresInARow % FAILURES_BEFORE_PROBE === 0)
        await getAllowedCategories(run);
      continue;
    }
    failuresInARow = 0;
    const { changes, save = [], next } = outcome.value;
    if (next) agenda.remove(job);
    else agenda.put({ ...job, stalls: undefined });
    for (const each of next ?? []) queue.push(agenda.put(each));
    const ending = agenda.jobs(job.subject).length === 0 ? onSubjectDone?.(job.subject) : undefined;
    yield { changes, save: [...save, ...agenda.takeWrites(), ...(ending?.save ?? [])], done: ending?.done };
  }

  const failed = agenda.jobs();
  for (const job of failed) agenda.put({ ...job, failure: undefined, stalls: undefined });
  return failed.flatMap((job) => job.failure ?? []);
}
