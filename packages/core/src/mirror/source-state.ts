import { decodeValue, statePages } from "../catch-up/state";
import { decodeKey, encodeKey } from "../store/keys";
import type { WrappedStore } from "../store/wrapper";
import type { MirrorContext } from "./source";

/** A source's saved state. Nothing is remembered, since other tasks write to it and it can be large. */
export function sourceState(store: WrappedStore, prefix: string): MirrorContext["state"] {
  async function getMany<Value>(keys: readonly (readonly string[])[]): Promise<(Value | undefined)[]> {
    if (keys.length === 0) return [];
    const values = await store.readState(keys.map((key) => prefix + encodeKey(key)));
    return values.map((value) => (value === null ? undefined : decodeValue<Value>(value)));
  }
  return {
    durable: true,
    getMany,
    get: async <Value>(key: readonly string[]) => (await getMany<Value>([key]))[0],
    async *list(parts) {
      for await (const page of statePages(store, prefix + encodeKey(parts))) {
        for (const { key, value } of page) yield [decodeKey(key.slice(prefix.length)), decodeValue(value)];
      }
    },
  };
}
