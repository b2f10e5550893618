import { HooksError } from "../errors/hooks-error";

const HALVINGS = 3;
/** After this many good answers, a larger page is tried again. */
const ANSWERS_BEFORE_GROWING = 500;

/** 524 is Cloudflare's 504. */
const TIMEOUT_STATUSES = new Set<unknown>([408, 504, 524]);

/** Whether a request failed because its answer was too slow in coming, so that a smaller one may succeed. */
export function tookTooLong(error: unknown): boolean {
  // A hold binds a request of any size, whichever status began it.
  if (!(error instanceof HooksError) || error.code === "rate_limited") return false;
  return TIMEOUT_STATUSES.has(error.status) || error.details?.timedOut === true;
}

/** The size of page that a provider can answer in time. */
export class PageSize {
  readonly #largest: number;
  #halvings = 0;
  #answers = 0;

  /** Starts at the largest size that the provider allows. */
  constructor(largest: number) {
    this.#largest = largest;
  }

  /** Asks for one page, and for smaller ones while the provider times out. A size that works is kept. */
  async ask<Page>(request: (size: number) => Promise<Page>): Promise<Page> {
    for (let halvings = this.#halvings; ; halvings++) {
      try {
        const page = await request(Math.ceil(this.#largest / 2 ** halvings));
        if (halvings > this.#halvings) [this.#halvings, this.#answers] = [halvings, 0];
        else if (this.#halvings > 0 && ++this.#answers % ANSWERS_BEFORE_GROWING === 0) this.#halvings--;
        return page;
      } catch (error) {
        if (halvings >= HALVINGS || !tookTooLong(error)) throw error;
      }
    }
  }
}
