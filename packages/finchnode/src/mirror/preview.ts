import type { FeedId, RecordChange } from "../changes";
import { type Call, changePages, isCursorRejected } from "../endpoints";

/** Looks at the changes that wait in a feed, and applies none. It lets a listing tell news from history. */
export class FeedPreview {
  readonly #call: Call;
  readonly #feed: FeedId;
  readonly #latest = new Map<string, RecordChange["type"]>();
  #cursor: string | undefined;

  constructor(call: Call, feed: FeedId, cursor: string | undefined) {
    this.#call = call;
    this.#feed = feed;
    this.#cursor = cursor;
  }

  /** The kind of each record's last change up to now, by id. `undefined` if the change feed cannot tell. */
  async read(): Promise<ReadonlyMap<string, RecordChange["type"]> | undefined> {
    if (this.#cursor === undefined) return undefined;
    try {
      for await (const { changes, cursor } of changePages(this.#call, this.#feed, this.#cursor)) {
        this.#cursor = changes && cursor;
        if (changes === undefined) return undefined;
        for (const { id, type } of changes) this.#latest.set(id, type);
      }
      return this.#latest;
    } catch (error) {
      if (!isCursorRejected(error)) throw error;
      this.#cursor = undefined;
      return undefined;
    }
  }
}
