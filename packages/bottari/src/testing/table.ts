import { assertOption } from "@hooks/core/provider";
import { seededRandom } from "@hooks/core/testing";

/** How the simulator stores and orders rows. Bottari documents none of this. */
export interface BottariTableSwitches {
  /** The order of rows that share a minute. Default: `"shuffled"`, which is stable too. */
  tieOrder?: "oldest_first" | "newest_first" | "shuffled";
  /** Whether trashing, restoring or moving a row changes its `last_edited_time`. Default: `false`. */
  trashChangesTime?: boolean;
  /** What `in_trash: true` lists. Default: `"trashed"`. */
  trashLists?: "trashed" | "trashed_and_live";
  /** How long a write takes to show in queries, or a function that gives it for each write. Default: 0. */
  writeDelayMs?: number | (() => number);
}

/** A place in the sort order. */
export interface SortKey {
  minute: number;
  rank: number;
}

/** One state of a row. A row that is `purged` is in no listing. */
export interface Version extends SortKey {
  id: string;
  dataSourceId: string;
  state: "live" | "trashed" | "purged";
  partial: boolean;
  json: string;
}

/** The index of the first version that does not sort before the key. */
export function indexOf(versions: readonly Version[], { minute, rank }: SortKey): number {
  let low = 0;
  for (let high = versions.length; low < high; ) {
    const middle = (low + high) >>> 1;
    const version = versions[middle] as Version;
    if ((version.minute - minute || version.rank - rank) < 0) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A workspace's rows: as written, and as queries see them. Each data source's two listings are kept sorted. */
export class Table {
  readonly written = new Map<string, Version>();
  readonly visible = new Map<string, Version>();
  /** Goes up whenever queries would see something new. */
  revision = 0;
  readonly #listings = new Map<string, { live: Version[]; trash: Version[] }>();
  readonly #switches: BottariTableSwitches;
  readonly #now: () => number;
  readonly #random: () => number;
  #delayed: { version: Version; dueAt: number }[] = [];
  #nextDueAt = Number.POSITIVE_INFINITY;
  readonly #lastDueAt = new Map<string, number>();

  constructor(switches: BottariTableSwitches, now: () => number, seed: number) {
    const { writeDelayMs = 0 } = switches;
    assertOption(
      typeof writeDelayMs === "function" || writeDelayMs >= 0,
      "`writeDelayMs` must be 0 or more.",
    );
    this.#switches = switches;
    this.#now = now;
    this.#random = seededRandom(seed);
  }

  /** A new row's place among those of its minute, which it keeps for life. */
  nextRank(): number {
    const count = this.written.size;
    if (this.#switches.tieOrder === "oldest_first") return count;
    if (this.#switches.tieOrder === "newest_first") return -count;
    return Math.floor(this.#random() * 2 ** 26) * 2 ** 26 + count;
  }

  write(version: Version, atOnce = false): void {
    const { writeDelayMs = 0 } = this.#switches;
    const delayMs = atOnce ? 0 : typeof writeDelayMs === "function" ? writeDelayMs() : writeDelayMs;
    this.written.set(version.id, version);
    this.#showDue();
    // One row's writes show in the order that they were made.
    const dueAt = Math.max(this.#now() + delayMs, this.#lastDueAt.get(version.id) ?? 0);
    if (dueAt <= this.#now()) {
      this.#show(version);
      return;
    }
    this.#delayed.push({ version, dueAt });
    this.#lastDueAt.set(version.id, dueAt);
    this.#nextDueAt = Math.min(this.#nextDueAt, dueAt);
  }

  listing(dataSourceId: string, inTrash: boolean): readonly Version[] {
    this.#showDue();
    const { live, trash } = this.#listingsIn(dataSourceId);
    return inTrash ? trash : live;
  }

  #listingsIn(dataSourceId: string): { live: Version[]; trash: Version[] } {
    const listings = this.#listings.get(dataSourceId) ?? { live: [], trash: [] };
    this.#listings.set(dataSourceId, listings);
    return listings;
  }

  #showDue(): void {
    const now = this.#now();
    if (now < this.#nextDueAt) return;
    for (const { version, dueAt } of this.#delayed) if (dueAt <= now) this.#show(version);
    this.#delayed = this.#delayed.filter(({ dueAt }) => dueAt > now);
    this.#nextDueAt = this.#delayed.reduce((soonest, { dueAt }) => Math.min(soonest, dueAt), Infinity);
  }

  #listingsOf({ dataSourceId, state }: Version): Version[][] {
    const { live, trash } = this.#listingsIn(dataSourceId);
    if (state !== "live") return state === "trashed" ? [trash] : [];
    return this.#switches.trashLists === "trashed_and_live" ? [live, trash] : [live];
  }

  #show(version: Version): void {
    const old = this.visible.get(version.id);
    if (old) for (const listing of this.#listingsOf(old)) listing.splice(indexOf(listing, old), 1);
    for (const listing of this.#listingsOf(version)) listing.splice(indexOf(listing, version), 0, version);
    this.visible.set(version.id, version);
    this.revision++;
  }
}
