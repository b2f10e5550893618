/**
 * A place in the log of what this process has purged. A take holds the place at which it began, and so can tell
 * which of its events were erased since. Entries point only forward, so those that no take can reach are freed.
 */
export class PurgeLog {
  static #end = new PurgeLog();
  #entry: { keys: ReadonlySet<string>; next: PurgeLog } | undefined;

  static fromNow(): PurgeLog {
    return PurgeLog.#end;
  }

  static add(keys: readonly string[]): void {
    const next = new PurgeLog();
    PurgeLog.#end.#entry = { keys: new Set(keys), next };
    PurgeLog.#end = next;
  }

  get isEmpty(): boolean {
    return this.#entry === undefined;
  }

  has(key: string): boolean {
    for (let entry = this.#entry; entry; entry = entry.next.#entry) if (entry.keys.has(key)) return true;
    return false;
  }
}
