import { HooksError } from "../errors/hooks-error";
import type { OptionNames } from "../options/names";
import { assertOption, nonBlank } from "../options/values";
import type { Store } from "../store/contract";
import { wrapStore } from "../store/wrapper";
import { Home, moveState } from "./home";
import { CHECK, type Source } from "./source";
import { deleteState, StateView } from "./state";

/** Where a catch-up keeps its position. With a store, a name is required. */
export type PositionOptions =
  | {
      /** Holds the position between runs. */
      store: Store;
      /** This consumer's own name. Two consumers must not share one. */
      name: string;
    }
  | {
      /** With no store, every run starts afresh. */
      store?: undefined;
      /** Used only with a store. */
      name?: string;
    };

/** The names of {@link PositionOptions}, for `refuseUnknownOptions`. */
export const POSITION_OPTIONS: OptionNames<PositionOptions> = { store: true, name: true };

/**
 * The changes since the saved position. Each `for await` is one run. The position moves only when the
 * loop asks for more, so a `break`, a throw or a crash repeats changes and skips none.
 */
export interface CatchUp<Change> extends AsyncIterable<Change> {
  /** The same changes a page at a time, for batch writes. No page is empty. */
  pages(): AsyncIterable<Change[]>;
  /** Deletes the saved position, so that the next run starts afresh. */
  forget(): Promise<void>;
}

/** Turns a source into an iterator with saved positions. Each run does the task `CHECK`. */
export function createCatchUp<Change>(
  source: Source<Change>,
  position: PositionOptions & {
    /** Stops a run. */
    signal?: AbortSignal;
  },
): CatchUp<Change> {
  const { name, signal } = position;
  const store = position.store === undefined ? undefined : wrapStore(position.store);
  if (store !== undefined) {
    assertOption(
      name !== undefined,
      "With a `store`, give a `name`, so that no other consumer shares the position.",
    );
    nonBlank("name", name);
  }
  const home = store && new Home(store, ["position", name ?? ""], source.identity);

  async function prefix(): Promise<string> {
    if (!store || !home) return "";
    const { root, others } = await home.open();
    for (const other of others) await moveState(store, other, root);
    return root;
  }

  async function* pages(): AsyncGenerator<Change[]> {
    const state = new StateView(store, await prefix());
    for await (const { changes, save } of source.read(CHECK, { state, signal })) {
      if (changes.length > 0) yield changes;
      const writes = state.writesFor(save);
      if (store && writes.length > 0 && !(await store.writeState(writes))) {
        throw new HooksError(
          "position_conflict",
          `The position ${JSON.stringify(name)} was moved or forgotten during this run. ` +
            "Run one catch-up per name at a time, or use a mirror, which takes a lease.",
        );
      }
      state.remember(writes);
    }
  }

  return {
    pages,
    async *[Symbol.asyncIterator]() {
      for await (const page of pages()) for (const change of page) yield change;
    },
    async forget() {
      if (!store || !home) return;
      const { root, others } = await home.find();
      for (const each of [...others, root]) await deleteState(store, each);
    },
  };
}
