import type { CatchUp, PositionOptions } from "@hooks/core";
import {
  type Api,
  assertOption,
  createCatchUp,
  type Identity,
  isObject,
  nonBlank,
  POSITION_OPTIONS,
  type ReadContext,
  refuseUnknownOptions,
  type Step,
} from "@hooks/core/provider";
import type { FinchnodeChange } from "../changes";
import { feedKey, savedFeeds } from "./position";
import { readAll } from "./read";
import { FEED_OPTIONS, type FeedOptions, Selection } from "./selection";

const WRITES_PER_STEP = 1000;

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

export function catchUp(api: Api, identity: Identity, options: FinchnodeCatchUpOptions): FinchnodeCatchUp {
  refuseUnknownOptions("catchUp", options, {
    ...FEED_OPTIONS,
    ...POSITION_OPTIONS,
    signal: true,
    onProgress: true,
  });
  const { onProgress } = options;
  const selection = new Selection(options);

  async function* read(
    _task: unknown,
    { state, signal }: ReadContext,
  ): AsyncGenerator<Step<FinchnodeChange>> {
    const meter = { rows: 0, requests: 0, rateLimitWaitMs: 0 };
    try {
      for await (const step of readAll({ api, signal, meter, state, selection })) {
        yield step;
        for (const change of step.changes) if ("id" in change) meter.rows++;
        onProgress?.({ ...meter });
      }
    } finally {
      onProgress?.({ ...meter });
    }
  }

  return {
    ...createCatchUp({ identity, read }, options),
    async forget(only) {
      assertOption(only === undefined || isObject(only), "`forget` takes `{ subject }`, or nothing.");
      const subject = only && nonBlank("subject", only.subject).trim();
      async function* erase(_task: unknown, { state }: ReadContext): AsyncGenerator<Step<never>> {
        const feeds = await savedFeeds(state, subject ? [subject] : selection.subjects);
        const keys = feeds.filter((feed) => selection.has(feed)).map(feedKey);
        while (keys.length > 0)
          yield { changes: [], save: keys.splice(0, WRITES_PER_STEP).map((key) => [key, null]) };
      }
      // It gives no page, so asking for the first does all of it.
      await createCatchUp({ identity, read: erase }, options).pages()[Symbol.asyncIterator]().next();
    },
  };
}
