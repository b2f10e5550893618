import type { SavedValue } from "@hooks/core/provider";
import { findReceipt } from "../consent";
import { type Access, getAccess, refusedWith } from "../endpoints";
import type { Job, JobStep } from "./agenda";
import { blockKey, blockOf, reviewBlock } from "./deletion";
import { isFeedError } from "./failures";
import { type Run, savedFeeds } from "./run";

/** Asks each consent event's receipt what is true now. With no receipt to ask, the feeds will decide. */
async function checkNotices(
  run: Run,
  job: Job,
): Promise<{ relist: boolean; discover: boolean; granted: string[] }> {
  const verdict = { relist: false, discover: false, granted: [] as string[] };
  for (const notice of job.notices ?? []) {
    const receipt = await findReceipt(run, notice).catch((error): undefined => {
      if (!isFeedError(error)) throw error;
    });
    const saysEnded = notice.type === "consent.revoked" || notice.type === "consent.expired";
    if (receipt?.status === "active") verdict.granted.push(...receipt.categories);
    // A grant can add a source, whose earlier records need not be in the change feed.
    verdict.relist ||= !(saysEnded && receipt?.status === "active");
    verdict.discover ||= receipt === undefined && !saysEnded;
  }
  return verdict;
}

/** Turns a subject's job into one job per feed, without the user list. */
export async function* findFeeds(run: Run, job: Job): AsyncGenerator<JobStep> {
  const { subject, consent } = job;
  const held = (await savedFeeds(run.state, [subject])).map((feed) => feed.category);
  const block = await blockOf(run, subject);
  const { relist, discover, granted } = await checkNotices(run, job);
  const save: SavedValue[] = [];
  let shared = granted;

  if (block || discover || job.discover || (held.length === 0 && !job.notices?.length)) {
    const access = await getAccess(run, subject).catch((error): Access => {
      // An event about a subject that this key cannot see, and of which nothing is held, needs nothing done.
      const harmless = held.length === 0 && (block || !job.discover);
      if (refusedWith(error) === 404 && harmless) return { categories: [], receiptIds: [] };
      throw error;
    });
    shared = access.categories;
    if (block) {
      const reviewed = await reviewBlock(run, block, access.receiptIds);
      if (reviewed) shared = reviewed.permits.map(([category]) => category);
      // Remembered only if there were receipts to judge: a snapshot with none contradicts the user list.
      if (reviewed && shared.length === 0 && access.receiptIds.length > 0) reviewed.refusedFor = consent;
      save.push([blockKey(subject), reviewed]);
    }
  }

  const feeds = [...new Set([...held, ...shared])].map((category) => ({
    subject,
    category,
    consent,
    relist: relist || job.relist,
  }));
  yield { changes: [], save, next: feeds.filter((feed) => run.selection.has(feed)) };
}
