import type { StateEntry } from "../store/contract";
import { encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { Identity } from "./source";
import { statePages } from "./state";

/** Where a consumer's state is. Each is a prefix of keys. */
export interface Roots {
  root: string;
  /** Release 0.1.0 began afresh at each new address, and left these behind. */
  others: string[];
}

/** Finds a consumer's state, whose keys hold the address at which it was first read. */
export class Home {
  readonly #store: WrappedStore;
  readonly #prefix: string;
  readonly #identity: Identity;
  readonly #rank: (root: string) => Promise<number>;
  #feed: string | undefined;

  /** Of several roots, the one with the highest `rank` is used, and failing that the present address's. */
  constructor(
    store: WrappedStore,
    owner: readonly string[],
    identity: Identity,
    rank = async (_root: string): Promise<number> => 0,
  ) {
    this.#store = store;
    this.#prefix = encodeKey([...owner, identity.provider]);
    this.#identity = identity;
    this.#rank = rank;
    if (typeof identity.feed === "string") this.#feed = identity.feed;
  }

  /** Whether `find` gives the same as `open`. */
  get isKnown(): boolean {
    return this.#feed !== undefined;
  }

  /** For reading or deleting state. It asks for the credentials only if the state of several feeds is there. */
  async find(): Promise<Roots> {
    if (this.isKnown) return this.open();
    const roots = await this.#list();
    return feedsOf(roots) > 1 ? this.open() : this.#choose(roots);
  }

  /** For adding to the state. If the credentials cannot be had, the only feed with state is taken. */
  async open(): Promise<Roots> {
    const { feed } = this.#identity;
    try {
      this.#feed ??= typeof feed === "string" ? feed : await feed();
    } catch (error) {
      const roots = await this.#list();
      if (feedsOf(roots) === 1) return this.#choose(roots);
      throw error;
    }
    return this.#choose(await this.#list());
  }

  async #choose(roots: string[]): Promise<Roots> {
    const here = this.#prefix + encodeKey([this.#identity.address, this.#feed ?? ""]);
    const ranks = roots.length > 1 ? await Promise.all(roots.map(this.#rank)) : [0];
    const best = roots.filter((_, index) => ranks[index] === Math.max(...ranks));
    const root = best.includes(here) ? here : (best[0] ?? here);
    return { root, others: roots.filter((each) => each !== root) };
  }

  /** Steps from address to address, reading one key of each. */
  async #list(): Promise<string[]> {
    const first = async (prefix: string, after = ""): Promise<string | undefined> =>
      (await this.#store.listState(prefix, after, 1))[0]?.key;
    // "0" follows "/", so this sorts just after every key below the prefix.
    const beyond = (prefix: string): string => `${prefix.slice(0, -1)}0`;
    const roots: string[] = [];
    for (let key = await first(this.#prefix); key !== undefined; ) {
      const [address, feed] = key.slice(this.#prefix.length).split("/");
      const atAddress = `${this.#prefix}${address}/`;
      const root = atAddress + (this.#feed === undefined ? `${feed}/` : encodeKey([this.#feed]));
      if (key.startsWith(root) || (await first(root))) roots.push(root);
      key = await first(this.#prefix, beyond(this.#feed === undefined ? root : atAddress));
    }
    return roots;
  }
}

function feedsOf(roots: string[]): number {
  return new Set(roots.map((root) => root.split("/").at(-2))).size;
}

/**
 * Moves the entries below one prefix to another, where those that are there already win.
 * `convert` gives the value to keep, or `null`.
 */
export async function moveState(
  store: WrappedStore,
  from: string,
  to: string,
  convert = ({ value }: StateEntry): string | null => value,
): Promise<void> {
  for await (const page of statePages(store, from)) {
    const moved = page.map((entry) => ({ key: to + entry.key.slice(from.length), value: convert(entry) }));
    const present = await store.readState(moved.map(({ key }) => key));
    await store.writeState([
      ...moved.filter(({ value }, index) => value !== null && present[index] === null),
      ...page.map(({ key }) => ({ key, value: null })),
    ]);
  }
}
