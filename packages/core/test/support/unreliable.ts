/** Calls `afterStep` each time a mirror has written one of the source's steps. */
export function withAfterStep(source, afterStep) {
  async function* read(task, context) {
    for await (const step of source.read(task, context)) {
      yield step;
      await afterStep();
    }
  }
  return { ...source, read };
}

/** A store whose process may die just before a commit, or just after one. */
export function dyingStore(store, dies) {
  let isDead = false;
  async function transaction(request) {
    isDead ||= dies();
    const committed = isDead ? undefined : await store.transaction(request);
    isDead ||= dies();
    return isDead ? undefined : committed;
  }
  function settle(settlements) {
    // The lease is given up, so the next turn is another process's.
    if (settlements.some(({ to }) => to === "pending")) isDead = false;
    return store.settle(settlements);
  }
  return { ...store, transaction, settle };
}
