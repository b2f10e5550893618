import type { CatchUp, PositionOptions } from "@hooks/core";
import {
  type Api,
  assertOption,
  createCatchUp,
  type Feed,
  type FeedState,
  isObject,
  nonBlank,
  POSITION_OPTIONS,
  refuseUnknownOptions,
  type Step,
} from "@hooks/core/provider";
import { readRound } from "./catch-up/round";
import { feedKey, savedFeeds, saveInSteps } from "./catch-up/run";
import { FEED_OPTIONS, type FeedOptions, Selection } from "./catch-up/selection";
import type { FinchnodeChange } from "./changes";
import { identityOf } from "./identity";

/** The totals of one run so far. */
export interface FinchnodeProgress {
  /** Upserts and deletes that the caller has finished with. */
  rows: number;
  /** Requests sent, retries included. */
  requests: number;
  /** Time spent waiting on the rate limit, added up over concurrent requests. */
  rateLimitWaitMs: number;
}

/** How to watch and stop a catch-up. */
export interface RunOptions {
  /** Stops the run, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Called as pages are finished, empty ones too, and when the run ends. */
  onProgress?: (progress: FinchnodeProgress) => void;
}

/** The options of `catchUp`. */
export type FinchnodeCatchUpOptions = PositionOptions & FeedOptions & RunOptions;

/** The changes to the selected feeds since their saved positions. */
export interface FinchnodeCatchUp extends CatchUp<FinchnodeChange> {
  /** Deletes the positions of the selected feeds, or of one subject's among them. They are then read afresh. */
  forget(only?: { subject: string }): Promise<void>;
}

export function catchUp(api: Api, options: FinchnodeCatchUpOptions): FinchnodeCatchUp {
  refuseUnknownOptions("catchUp", options, {
    ...FEED_OPTIONS,
    ...POSITION_OPTIONS,
    signal: true,
    onProgress: true,
  });
  const { signal, onProgress } = options;
  const selection = new Selection(options);
  const over = (read: Feed<FinchnodeChange>["read"]): CatchUp<FinchnodeChange> =>
    createCatchUp({ identity: () => identityOf(api), read }, options);

  async function* read(state: FeedState): AsyncGenerator<Step<FinchnodeChange>> {
    const meter = { rows: 0, requests: 0, rateLimitWaitMs: 0 };
    try {
      for await (const step of readRound(
        { api, signal, meter, state, selection, now: Date.now, mirrored: false },
        { kind: "catch_up" },
      )) {
        // Only a mirror's wake-ups give `deletion_requested`.
        yield step as Step<FinchnodeChange>;
        for (const change of step.changes) if ("id" in change) meter.rows++;
        onProgress?.({ ...meter });
      }
    } finally {
      onProgress?.({ ...meter });
    }
  }

  return {
    ...over(read),
    async forget(only) {
      assertOption(only === undefined || isObject(only), "`forget` takes `{ subject }`, or nothing.");
      const subject = only && nonBlank("subject", only.subject).trim();
      const erasing = over(async function* (state) {
        const feeds = await savedFeeds(state, subject ? [subject] : selection.subjects);
        yield* saveInSteps(feeds.filter((feed) => selection.has(feed)).map((feed) => [feedKey(feed), null]));
      });
      for await (const _ of erasing);
    },
  };
}
