import type { TakenEvent } from "../store/contract";

const LOOKAHEAD_MS = { least: 20, most: 120 };
/** Across a slow network, what is taken ahead has to last for several takes. */
const LOOKAHEAD_TAKES = 4;
const MAX_LOOKAHEAD = 1000;
const MAX_BYTES_PER_TAKE = 32 * 1024 * 1024;
/** How long a stream may gather: so long for each event of a recent batch, up to a limit. */
const GATHER_MS = { perEvent: 0.25, most: 20 };

interface Taken {
  taken: TakenEvent;
  identity: { scope: string | undefined };
}

/** What a worker has on its hands. */
export interface Load {
  jobs: number;
  storing: number;
}

/** Decides how many events a worker takes at a time, and what makes one job. */
export interface Intake {
  /** The most events of one order key to take together. */
  readonly perKey: number;
  /** How many events to take now, which may be none. */
  room(load: Load): number;
  toJobs<Event extends Taken>(events: Event[]): Event[][];
  /** A job took this long. */
  record(durationMs: number): void;
  /** How long to let events gather before the next take, after one that was not full. */
  gatherMs?(taken: number): number;
  /** A take took this long. */
  recordTake?(durationMs: number): void;
  /** The last take was too much, or failed. */
  slowDown(): void;
}

/**
 * One event to a job. Quick handlers would starve on one round trip per slot, so it takes 20 to 120 ms of work
 * ahead, as far as the jobs that it has timed support that.
 */
export class Lookahead implements Intake {
  readonly perKey = 1;
  readonly #concurrency: number;
  #lookaheadMs = LOOKAHEAD_MS.least;
  #averageMs = 0;
  #samples = 0;

  constructor(concurrency: number) {
    this.#concurrency = concurrency;
  }

  room({ jobs, storing }: Load): number {
    if (storing > this.#concurrency + 2 * MAX_LOOKAHEAD) return 0;
    const expected = (this.#concurrency * this.#lookaheadMs) / this.#averageMs;
    const lookahead = Math.floor(Math.min(expected || 0, this.#samples, MAX_LOOKAHEAD));
    const room = this.#concurrency + lookahead - jobs;
    // Half at a time, so that one half is fetched while the other is handled.
    const half = Math.floor(lookahead / 2);
    return room < Math.max(half, 1) ? 0 : Math.min(room, this.#concurrency + half);
  }

  /** Tenants take turns within a take too: each one's first event, then each one's second. */
  toJobs<Event extends Taken>(events: Event[]): Event[][] {
    const turns = new Map<string | undefined, number>();
    const rounds: Event[][] = [];
    for (const event of events) {
      const turn = turns.get(event.identity.scope) ?? 0;
      turns.set(event.identity.scope, turn + 1);
      rounds[turn] ??= [];
      rounds[turn].push(event);
    }
    return rounds.flat().map((event) => [event]);
  }

  record(durationMs: number): void {
    this.#samples++;
    this.#averageMs += (durationMs - this.#averageMs) / Math.min(this.#samples, 32);
  }

  recordTake(durationMs: number): void {
    this.#lookaheadMs = Math.min(
      Math.max(durationMs * LOOKAHEAD_TAKES, LOOKAHEAD_MS.least),
      LOOKAHEAD_MS.most,
    );
  }

  slowDown(): void {
    this.#samples = 0;
  }
}

/**
 * One take to a job, for each handler that is free. Takes shrink after trouble, or if the bodies are large, and
 * double again as jobs end.
 */
export class Batches implements Intake {
  readonly perKey: number;
  readonly #concurrency: number;
  #size: number;
  #meanBytes = 1;
  #lastTaken = 0;

  constructor(concurrency: number, size: number) {
    this.#concurrency = concurrency;
    this.perKey = size;
    this.#size = size;
  }

  room({ jobs, storing }: Load): number {
    if (jobs >= this.#concurrency || storing > 4 * MAX_LOOKAHEAD) return 0;
    return Math.min(this.#size, Math.ceil(MAX_BYTES_PER_TAKE / this.#meanBytes));
  }

  toJobs<Event extends Taken>(events: Event[]): Event[][] {
    if (events.length === 0) return [];
    this.#meanBytes = events.reduce((bytes, { taken }) => bytes + taken.body.length, 1) / events.length;
    return [events];
  }

  /**
   * A batch costs as much as some fifty events, so small ones would use up the database under a stream of
   * thousands a second. It takes two batches in a row to make a stream, so an event that comes alone never waits.
   */
  gatherMs(taken: number): number {
    const streaming = Math.min(taken, this.#lastTaken);
    this.#lastTaken = taken;
    return Math.floor(Math.min(streaming * GATHER_MS.perEvent, GATHER_MS.most));
  }

  record(): void {
    this.#size = Math.min(this.#size * 2, this.perKey);
  }

  slowDown(): void {
    this.#size = Math.ceil(this.#size / 8);
  }
}
