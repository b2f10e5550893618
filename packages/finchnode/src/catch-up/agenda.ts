import type { MirrorTask, SavedValue } from "@hooks/core/provider";
import type { Notice } from "../consent";
import type { FeedFailure } from "./failures";
import { type Run, type RunStep, saveInSteps, subjectKey } from "./run";

/** One feed to read or, with no category, one subject whose feeds must be found first. */
export interface Job {
  subject: string;
  category?: string;
  /** List in full, even with a good cursor. */
  relist?: boolean;
  /** What the user list said of the subject's consent, if it was there. */
  consent?: string;
  /** Consent events to check. */
  notices?: Notice[];
  /** Ask FinchNode for the subject's categories, even if some are known. */
  discover?: boolean;
  /** Passes that began with this job and ran out of time before it got anywhere. */
  stalls?: number;
  /** Why it failed. It is not tried again until the failure has been reported. */
  failure?: FeedFailure;
}

export interface JobStep extends RunStep {
  /** The job ends with this step, and these take its place. */
  next?: Job[];
}

/** The jobs that a task has left. A mirror saves them, so that a pass goes on where the last one stopped. */
export class Agenda {
  readonly #run: Run;
  readonly #task: MirrorTask["kind"];
  readonly #bySubject = new Map<string, Map<string | undefined, Job>>();
  #unsaved: SavedValue[] = [];

  constructor(run: Run, task: MirrorTask["kind"]) {
    this.#run = run;
    this.#task = task;
  }

  /** Loads the saved jobs of one subject, or of all. */
  async load(only?: string): Promise<void> {
    if (!this.#run.mirrored) return;
    for await (const [[, , kind, task], job] of this.#run.state.list<Job>(subjectKey(only))) {
      if (kind === "job" && task === this.#task && this.#run.selection.has(job)) this.#hold(job);
    }
  }

  jobs(subject?: string): Job[] {
    if (subject !== undefined) return [...(this.#bySubject.get(subject)?.values() ?? [])];
    return [...this.#bySubject.values()].flatMap((jobs) => [...jobs.values()]);
  }

  put(job: Job): Job {
    this.#hold(job);
    this.#write(job, job);
    return job;
  }

  remove(job: Job): void {
    if (this.#bySubject.get(job.subject)?.delete(job.category)) this.#write(job, null);
  }

  clear(subject?: string): void {
    for (const job of this.jobs(subject)) this.remove(job);
  }

  /** The writes since the last call, which must go into the next step. */
  takeWrites(): SavedValue[] {
    return this.#unsaved.splice(0);
  }

  /** Saves the agenda. `last` commits only after all of it. */
  flush(last: SavedValue[] = []): Iterable<RunStep> {
    return this.#run.mirrored ? saveInSteps([...this.takeWrites(), ...last]) : [];
  }

  #hold(job: Job): void {
    const jobs = this.#bySubject.get(job.subject) ?? new Map<string | undefined, Job>();
    this.#bySubject.set(job.subject, jobs.set(job.category, job));
  }

  #write({ subject, category = "" }: Job, value: Job | null): void {
    if (this.#run.mirrored)
      this.#unsaved.push([[...subjectKey(subject), "job", this.#task, category], value]);
  }
}
