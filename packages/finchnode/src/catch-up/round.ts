import { isObject, type MirrorTask } from "@hooks/core/provider";
import { isCursorRejected, isId, isUser, unreadable, userPages } from "../endpoints";
import { Agenda } from "./agenda";
import { blockOf } from "./deletion";
import { failureOf, throwIfAny } from "./failures";
import { type Run, type RunStep, savedFeeds } from "./run";
import { work } from "./work";

/** How far the planning of a round has got. */
interface Plan {
  /** A plan for another comparison or selection is not resumed. */
  purpose?: string;
  /** Every feed is to be listed in full. */
  relist?: boolean;
  /** When a comparison first had only failing feeds left. */
  failingSinceMs?: number;
  /** Where the user list goes on. */
  cursor?: string;
  /** The user list has been read to its end. */
  complete?: boolean;
  /** The user list had an entry with no id. */
  unreadableUser?: boolean;
}

const RELIST_ALL_AFTER_MS = 86_400_000;

interface Round {
  run: Run;
  agenda: Agenda;
  key: string[];
  relist: boolean | undefined;
}

/** All that the user list shows of a subject's consent, in a form that does not depend on its order. */
function consentOf({ consentedAt, categories, sources }: Record<string, unknown>): string {
  const sorted = (list: unknown): unknown[] =>
    [list]
      .flat()
      .map((item) => (isObject(item) ? [item.system, item.organization] : item))
      .sort();
  return JSON.stringify([consentedAt, sorted(categories), sorted(sources)]);
}

/** A subject can be missing from the user list by accident, so what was read before is always asked at its feed. */
async function planKnown({ run, agenda, relist }: Round): Promise<void> {
  agenda.clear();
  for (const feed of await savedFeeds(run.state, run.selection.subjects)) {
    if (!run.selection.has(feed)) continue;
    agenda.put((await blockOf(run, feed.subject)) ? { subject: feed.subject, relist } : { ...feed, relist });
  }
  for (const subject of run.selection.subjects ?? []) {
    if (agenda.jobs(subject).length === 0) agenda.put({ subject, relist, discover: true });
  }
}

async function planUser(
  { run, agenda, relist }: Round,
  subject: string,
  user: Record<string, unknown>,
): Promise<void> {
  const consent = consentOf(user);
  const { categories } = user;
  const block = await blockOf(run, subject);
  agenda.remove({ subject });
  if (block && !relist && block.refusedFor === consent && !(await savedFeeds(run.state, [subject])).length)
    return;
  if (block || !Array.isArray(categories) || !categories.every(isId)) {
    agenda.clear(subject);
    agenda.put({ subject, consent, relist, discover: true });
    return;
  }
  for (const category of categories) {
    if (run.selection.has({ subject, category })) agenda.put({ subject, category, consent, relist });
  }
}

async function* planListed(round: Round, plan: Plan): AsyncGenerator<RunStep> {
  const { run, agenda, key } = round;
  const sought = run.selection.subjects && new Set(run.selection.subjects);
  for await (const page of userPages(run, plan.cursor)) {
    for (const user of page.data) {
      if (!isUser(user)) plan.unreadableUser = true;
      else if (sought?.delete(user.id) !== false) await planUser(round, user.id, user);
    }
    plan.cursor = page.nextCursor ?? undefined;
    plan.complete = !page.hasMore || sought?.size === 0;
    yield* agenda.flush([[key, plan]]);
    if (plan.complete) return;
  }
}

/** What is saved of a plan whose jobs have all been tried. */
function afterWork(run: Run, plan: Plan, staysOpen: boolean): Plan | null {
  if (!staysOpen) return null;
  const failingSinceMs = plan.failingSinceMs ?? run.now();
  // No later comparison starts while this one is open, so a feed that stays broken must not end all relisting.
  return run.now() - failingSinceMs < RELIST_ALL_AFTER_MS ? { ...plan, failingSinceMs } : { relist: true };
}

/** Reads every selected feed once: plans from the saved feeds and the user list, then works the plan off. */
export async function* readRound(
  run: Run,
  task: Exclude<MirrorTask, { kind: "events" }>,
): AsyncGenerator<RunStep> {
  const { subjects, categories } = run.selection;
  if (subjects?.size === 0 || categories?.size === 0) return;
  const comparison = task.kind === "compare" ? task.comparison : 0;
  const purpose = JSON.stringify([comparison, subjects && [...subjects], categories && [...categories]]);
  const key = ["round", task.kind];
  const agenda = new Agenda(run, task.kind);
  await agenda.load();
  let plan = run.mirrored ? await run.state.get<Plan>(key) : undefined;
  // Whatever was listed before the first comparison was listed for that same first load.
  const relist = comparison > 1 || plan?.relist;
  const round: Round = { run, agenda, key, relist };

  if (plan?.purpose !== purpose) {
    await run.selection.refuseUnknownCategories(run);
    await planKnown(round);
    plan = { purpose, relist };
    yield* agenda.flush([[key, plan]]);
  }
  const resumedAt = plan.cursor;
  try {
    if (!plan.complete) yield* planListed(round, plan);
  } catch (error) {
    if (resumedAt === undefined || !isCursorRejected(error)) throw error;
    plan.cursor = undefined;
    yield* planListed(round, plan);
  }

  const failures = yield* work(run, agenda);
  // A comparison stays open, to try only its failed feeds again. A catch-up must come back to all of them.
  yield* agenda.flush([[key, afterWork(run, plan, task.kind === "compare" && failures.length > 0)]]);
  if (plan.unreadableUser && task.kind === "catch_up")
    failures.push(failureOf({}, unreadable("a user with no `id`")));
  throwIfAny(failures);
}
