import { deleteState, statePages } from "../catch-up/state";
import type { WrappedStore } from "../store/wrapper";
import type { Layout } from "./layout";

/** The order is chosen so that an interrupted call leaves a mirror that repeats changes and skips none. */
export async function forgetState(store: WrappedStore, layout: Layout, everything: boolean): Promise<void> {
  await deleteState(store, layout.rows);
  for await (const page of statePages(store, layout.source)) {
    const forgotten = page.filter(({ key }) => !key.startsWith(`${layout.source}kept/`));
    await store.writeState(forgotten.map(({ key }) => ({ key, value: null })));
  }
  await deleteState(store, everything ? layout.root : layout.schedule);
}
